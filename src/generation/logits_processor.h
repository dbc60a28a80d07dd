#pragma once

#include <span>

#include "ferrule/generator.h"
#include "generation/generation_config.h"

namespace ferrule {

/// Applies a GenerationConfig and the caller's options to the logits of one text, as transformers' logits processors
/// do.
class LogitsProcessor {
 public:
  struct Text {
    int64_t prompt_length = 0;
    size_t prompt_index = 0;
    std::vector<int64_t> stop_tokens{};
    /// The most tokens that the text can have, by the model's limit.
    int64_t longest = INT64_MAX;
  };

  /// Throws if an option is out of range.
  LogitsProcessor(GenerationConfig config, GenerationOptions options, Text text);

  const GenerationOptions& options() const { return options_; }
  const std::vector<int64_t>& stop_tokens() const { return text_.stop_tokens; }

  /// `tokens` is the text so far, with its prompt.
  void apply(std::span<const int64_t> tokens, std::span<float> logits) const;
  /// False if that would leave the logits after so many tokens as they are.
  bool applies_at(int64_t position) const;

 private:
  void penalize_repetition(std::span<const int64_t> tokens, std::span<float> logits) const;
  void apply_config(std::span<const int64_t> tokens, std::span<float> logits) const;
  void penalize_generated(std::span<const int64_t> tokens, std::span<float> logits) const;
  void keep_allowed(std::span<const int64_t> tokens, std::span<float> logits) const;
  void ban_repeated_ngrams(std::span<const int64_t> tokens, std::span<float> logits) const;

  GenerationConfig config_;
  GenerationOptions options_;
  Text text_;
  int64_t first_free_position_;
};

}  // namespace ferrule
