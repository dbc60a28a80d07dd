#pragma once

#include "generation/logits_processor.h"
#include "generation/sampler.h"

namespace ferrule {

/// What a text is to be: its prompt, and the rules for its tokens and for its end.
struct TextRules {
  /// Throws if an option is out of range. `limit` is the most tokens that the model reads.
  TextRules(const GenerationConfig& config, std::vector<int64_t> prompt, size_t prompt_index,
            const GenerationOptions& options, std::vector<int64_t> stop_tokens, int64_t limit);

  const GenerationOptions& options() const { return processor.options(); }

  /// How many of the last tokens are a stop token or a stop sequence. It is 0 if the text goes on.
  int64_t stop_length(std::span<const int64_t> tokens) const;

  std::vector<int64_t> prompt;
  int64_t max_new_tokens;  ///< By the options and the model's limit.
  LogitsProcessor processor;
};

/// One text in the making: it chooses each token from the logits that it is given.
class Text {
 public:
  /// Samples of one prompt differ by their `sample` index.
  Text(TextRules rules, int64_t sample);

  std::span<const int64_t> tokens() const { return tokens_; }
  bool has_ended() const { return has_ended_; }
  std::optional<int64_t> stop_token() const { return stop_token_; }
  /// Whether choosing calls the user's code, which must then be on the user's thread.
  bool calls_back() const { return rules_.options().prefix_allowed_tokens_fn != nullptr; }

  /// Overwrites the logits.
  void choose_next(std::span<float> logits);
  /// The same in two parts, between which a device chooses. Absent if the rules need the logits on the host.
  std::optional<TokenDraw> next_draw();
  void append(GeneratedToken token);
  /// The chosen tokens that have not been taken, but for those that may yet become a stop sequence.
  std::vector<GeneratedToken> take_released();
  /// What followed the longest end of the text where that stood before.
  std::vector<int64_t> guesses() const;

 private:
  TextRules rules_;
  Sampler sampler_;
  std::vector<int64_t> tokens_;
  std::vector<GeneratedToken> held_;
  bool has_ended_;
  std::optional<int64_t> stop_token_;
};

/// `token`, with its log-probability and the `count` likeliest tokens.
GeneratedToken scored_token(std::span<const float> log_probabilities, int64_t token, int64_t count);
std::vector<float> log_softmax_of(std::span<const float> logits);

}  // namespace ferrule
