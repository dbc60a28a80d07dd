#pragma once

#include <span>

#include "generation/generation_config.h"

namespace ferrule {

/// Applies a GenerationConfig to the logits of one text, as transformers' logits processors do.
class LogitsProcessor {
 public:
  struct Text {
    int64_t prompt_length = 0;
    /// The caller's, or else absent.
    std::optional<int64_t> max_new_tokens{};
    std::vector<int64_t> stop_tokens{};
    /// Those that the caller has suppressed. They are not forced either.
    std::vector<int64_t> banned_tokens{};
    /// The most tokens that the text can have, by the model's limit.
    int64_t longest = INT64_MAX;
  };

  LogitsProcessor(GenerationConfig config, const Text& text);

  /// `tokens` is the text so far, with its prompt.
  void apply(std::span<const int64_t> tokens, std::span<float> logits) const;

 private:
  void penalize_repetition(std::span<const int64_t> tokens, std::span<float> logits) const;
  void ban_repeated_ngrams(std::span<const int64_t> tokens, std::span<float> logits) const;

  GenerationConfig config_;
  std::vector<int64_t> stop_tokens_;
  int64_t first_free_position_;
};

}  // namespace ferrule
