#include "generation/logits_processor.h"

#include <algorithm>
#include <limits>

#include "core/check.h"

namespace ferrule {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

// A file may name tokens that the model lacks.
void ban(std::span<const int64_t> tokens, std::span<float> logits) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < std::ssize(logits)) logits[token] = kNever;
  }
}

// Where there are several, the likeliest is taken, even by a sampler.
void force_one_of(std::span<const int64_t> tokens, std::span<float> logits) {
  for (const int64_t token : tokens) {
    check(token >= 0 && token < std::ssize(logits), "the configuration forces token {}, but the model has {} tokens",
          token, logits.size());
  }
  const int64_t best = std::ranges::max(tokens, {}, [&](int64_t token) { return logits[token]; });
  std::ranges::fill(logits, kNever);
  logits[best] = 0;
}

int64_t last_position(const GenerationConfig& config, const LogitsProcessor::Text& text) {
  const std::optional<int64_t> count = text.max_new_tokens ? text.max_new_tokens : config.max_new_tokens;
  if (count) return text.prompt_length + std::min(*count, text.longest - text.prompt_length) - 1;
  return (config.max_length > text.prompt_length ? std::min(config.max_length.value_or(0), text.longest)
                                                 : text.longest) -
         1;
}

}  // namespace

LogitsProcessor::LogitsProcessor(GenerationConfig config, const Text& text)
    : config_(std::move(config)), stop_tokens_(text.stop_tokens) {
  auto& forced = config_.forced_tokens;
  const auto after_forced = [&] {
    return std::max(text.prompt_length, forced.empty() ? 0 : forced.rbegin()->first + 1);
  };
  if (const std::optional<int64_t> token = config_.no_timestamps_token; token && text.prompt_length == 1) {
    if (forced.empty() || forced.rbegin()->second != std::vector{*token}) forced[after_forced()] = {*token};
  }
  first_free_position_ = after_forced();
  if (!config_.forced_eos_tokens.empty()) {
    // Of several, transformers takes the lowest.
    forced[last_position(config_, text)] = {std::ranges::min(config_.forced_eos_tokens)};
  }
  for (auto& [position, tokens] : forced) {
    std::erase_if(tokens, [&](int64_t token) { return std::ranges::count(text.banned_tokens, token) > 0; });
  }
}

void LogitsProcessor::apply(std::span<const int64_t> tokens, std::span<float> logits) const {
  const int64_t position = std::ssize(tokens);
  const auto forced = config_.forced_tokens.find(position);
  if (forced != config_.forced_tokens.end() && !forced->second.empty()) return force_one_of(forced->second, logits);
  if (config_.repetition_penalty != 1) penalize_repetition(tokens, logits);
  if (config_.no_repeat_ngram_size > 0) ban_repeated_ngrams(tokens, logits);
  if (position < config_.min_length) ban(stop_tokens_, logits);
  ban(config_.suppress_tokens, logits);
  if (position == first_free_position_) ban(config_.begin_suppress_tokens, logits);
}

void LogitsProcessor::penalize_repetition(std::span<const int64_t> tokens, std::span<float> logits) const {
  std::vector<bool> is_penalized(logits.size());
  for (const int64_t token : tokens) {
    if (token >= std::ssize(logits) || is_penalized[token]) continue;
    is_penalized[token] = true;
    float& logit = logits[token];
    logit = logit < 0 ? logit * config_.repetition_penalty : logit / config_.repetition_penalty;
  }
}

void LogitsProcessor::ban_repeated_ngrams(std::span<const int64_t> tokens, std::span<float> logits) const {
  const auto size = static_cast<size_t>(config_.no_repeat_ngram_size);
  for (size_t start = 0; start + size <= tokens.size(); ++start) {
    const std::span<const int64_t> ngram = tokens.subspan(start, size);
    if (std::ranges::equal(ngram.first(size - 1), tokens.last(size - 1))) ban(ngram.last(1), logits);
  }
}

}  // namespace ferrule
