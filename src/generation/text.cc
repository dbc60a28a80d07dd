#include "generation/text.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/check.h"
#include "core/os/cpu_info.h"
#include "cpu/common/simd_kernels.h"

namespace ferrule {
namespace {

// Longer matches make better guesses, and a single token's are mostly wrong.
constexpr int64_t kLongestLookup = 3;
constexpr int64_t kShortestLookup = 2;
constexpr int64_t kMostGuesses = 64;

int64_t new_token_limit(const GenerationOptions& options, int64_t prompt_length, int64_t limit) {
  check(prompt_length > 0, "the prompt is empty");
  check(prompt_length <= limit, "the prompt has {} tokens, but the model reads at most {}; shorten it", prompt_length,
        limit);
  const int64_t wanted = options.max_new_tokens.value_or(INT64_MAX);
  check(wanted >= 0, "max_new_tokens must be 0 or more, not {}", wanted);
  return std::min(wanted, limit - prompt_length + 1);  // The last token is not read.
}

}  // namespace

TextRules::TextRules(const GenerationConfig& config, std::vector<int64_t> given_prompt, size_t prompt_index,
                     const GenerationOptions& options, std::vector<int64_t> stop_tokens, int64_t limit)
    : prompt(std::move(given_prompt)),
      max_new_tokens(new_token_limit(options, std::ssize(prompt), limit)),
      processor(config, options,
                {.prompt_length = std::ssize(prompt),
                 .prompt_index = prompt_index,
                 .stop_tokens = std::move(stop_tokens),
                 .longest = limit < INT64_MAX ? limit + 1 : limit}) {
  check(std::ranges::min(prompt) >= 0, "the prompt has the token {}, which is negative", std::ranges::min(prompt));
  check(options.logprobs.value_or(0) >= 0, "logprobs must be 0 or more, not {}", options.logprobs.value_or(0));
  check(options.prompt_lookup_num_tokens >= 0 && options.prompt_lookup_num_tokens <= kMostGuesses,
        "prompt_lookup_num_tokens must be from 0 to {}, not {}", kMostGuesses, options.prompt_lookup_num_tokens);
  check(std::ranges::none_of(options.stop_sequences, &std::vector<int64_t>::empty), "a stop sequence is empty");
}

int64_t TextRules::stop_length(std::span<const int64_t> tokens) const {
  const std::span<const int64_t> made = tokens.subspan(prompt.size());
  int64_t longest = std::ranges::count(processor.stop_tokens(), made.back()) > 0 ? 1 : 0;
  for (const std::vector<int64_t>& sequence : options().stop_sequences) {
    if (sequence.size() <= made.size() && std::ranges::equal(sequence, made.last(sequence.size())))
      longest = std::max<int64_t>(longest, std::ssize(sequence));
  }
  return longest;
}

Text::Text(TextRules rules, int64_t sample)
    : rules_(std::move(rules)),
      sampler_(rules_.options(), sample),
      tokens_(rules_.prompt),
      has_ended_(rules_.max_new_tokens == 0) {}

void Text::choose_next(std::span<float> logits) {
  const std::optional<int64_t>& logprobs = rules_.options().logprobs;
  const std::vector<float> unprocessed = logprobs ? log_softmax_of(logits) : std::vector<float>();
  rules_.processor.apply(tokens_, logits);
  const int64_t token = sampler_.choose(logits);
  append(logprobs ? scored_token(unprocessed, token, *logprobs) : GeneratedToken{token});
}

std::optional<TokenDraw> Text::next_draw() {
  if (has_ended_ || rules_.options().logprobs || rules_.processor.applies_at(std::ssize(tokens_))) return std::nullopt;
  return sampler_.next_draw();
}

void Text::append(GeneratedToken token) {
  tokens_.push_back(token.id);
  held_.push_back(std::move(token));
  const int64_t stop_length = rules_.stop_length(tokens_);
  held_.resize(held_.size() - stop_length);
  if (stop_length > 0) stop_token_ = tokens_.back();
  has_ended_ = stop_length > 0 || std::cmp_equal(tokens_.size() - rules_.prompt.size(), rules_.max_new_tokens);
}

std::vector<GeneratedToken> Text::take_released() {
  size_t kept = 0;
  for (const std::span<const int64_t> sequence : rules_.options().stop_sequences) {
    for (size_t length = has_ended_ ? 0 : std::min(sequence.size() - 1, held_.size()); length > kept; --length) {
      if (std::ranges::equal(sequence.first(length), tokens().last(length))) kept = length;
    }
  }
  const auto end = held_.end() - static_cast<std::ptrdiff_t>(kept);
  std::vector<GeneratedToken> released(std::make_move_iterator(held_.begin()), std::make_move_iterator(end));
  held_.erase(held_.begin(), end);
  return released;
}

std::vector<int64_t> Text::guesses() const {
  const int64_t left = rules_.max_new_tokens - (std::ssize(tokens_) - std::ssize(rules_.prompt));
  const int64_t most = std::min(rules_.options().prompt_lookup_num_tokens, left - 1);
  const std::span<const int64_t> earlier = tokens().first(tokens_.size() - 1);
  for (int64_t length = std::min<int64_t>(kLongestLookup, std::ssize(earlier)); length >= kShortestLookup && most > 0;
       --length) {
    const auto match = std::ranges::find_end(earlier, tokens().last(length));
    if (match.empty()) continue;
    const std::span<const int64_t> after = tokens().subspan(match.end() - earlier.begin());
    return {after.begin(), after.begin() + std::min<int64_t>(most, std::ssize(after))};
  }
  return {};
}

GeneratedToken scored_token(std::span<const float> log_probabilities, int64_t token, int64_t count) {
  std::vector<int64_t> best(std::min<int64_t>(count, std::ssize(log_probabilities)));
  std::ranges::partial_sort_copy(
      std::views::iota(int64_t{0}, std::ssize(log_probabilities)), best,
      [&](int64_t a, int64_t b) { return std::pair(log_probabilities[b], a) < std::pair(log_probabilities[a], b); });
  GeneratedToken result{token, log_probabilities[token]};
  for (const int64_t other : best) result.top_logprobs.emplace_back(other, log_probabilities[other]);
  return result;
}

std::vector<float> log_softmax_of(std::span<const float> logits) {
  std::vector<float> result(logits.size());
  cpu::simd_kernels(selected_isa()).log_softmax(logits.data(), std::ssize(logits), result.data());
  check(std::ranges::none_of(result, [](float value) { return std::isnan(value); }),
        "the model's logits are not finite");
  return result;
}

}  // namespace ferrule
