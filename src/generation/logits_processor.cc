#include "generation/logits_processor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.h"

namespace ferrule {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

float& logit_of(int64_t token, std::span<float> logits, std::string_view treatment) {
  check(token >= 0 && token < std::ssize(logits), "token {} cannot be {}: the model has {} tokens", token, treatment,
        logits.size());
  return logits[token];
}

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

int64_t last_position(const GenerationConfig& config, const GenerationOptions& options,
                      const LogitsProcessor::Text& text) {
  const std::optional<int64_t> count = options.max_new_tokens ? options.max_new_tokens : config.max_new_tokens;
  if (count) return text.prompt_length + std::min(*count, text.longest - text.prompt_length) - 1;
  return (config.max_length > text.prompt_length ? std::min(config.max_length.value_or(0), text.longest)
                                                 : text.longest) -
         1;
}

}  // namespace

LogitsProcessor::LogitsProcessor(GenerationConfig config, GenerationOptions options, Text text)
    : config_(std::move(config)), options_(std::move(options)), text_(std::move(text)) {
  config_.repetition_penalty = options_.repetition_penalty.value_or(config_.repetition_penalty);
  check(config_.repetition_penalty > 0 && std::isfinite(config_.repetition_penalty),
        "repetition_penalty must be above 0, not {}", config_.repetition_penalty);
  check(std::isfinite(options_.presence_penalty) && std::isfinite(options_.frequency_penalty),
        "a penalty must be finite");
  for (const auto& [token, bias] : options_.logit_bias)
    check(bias < std::numeric_limits<float>::infinity(), "the bias of token {} cannot be {}", token, bias);
  auto& forced = config_.forced_tokens;
  const auto after_forced = [&] {
    return std::max(text_.prompt_length, forced.empty() ? 0 : forced.rbegin()->first + 1);
  };
  if (const std::optional<int64_t> token = config_.no_timestamps_token; token && text_.prompt_length == 1) {
    if (forced.empty() || forced.rbegin()->second != std::vector{*token}) forced[after_forced()] = {*token};
  }
  first_free_position_ = after_forced();
  if (!config_.forced_eos_tokens.empty()) {
    // Of several, transformers takes the lowest.
    forced[last_position(config_, options_, text_)] = {std::ranges::min(config_.forced_eos_tokens)};
  }
  for (auto& [position, tokens] : forced) {
    std::erase_if(tokens, [&](int64_t token) { return std::ranges::count(options_.suppress_tokens, token) > 0; });
  }
}

void LogitsProcessor::apply(std::span<const int64_t> tokens, std::span<float> logits) const {
  for (const auto& [token, bias] : options_.logit_bias) logit_of(token, logits, "given a bias") += bias;
  apply_config(tokens, logits);
  if (options_.presence_penalty != 0 || options_.frequency_penalty != 0) penalize_generated(tokens, logits);
  if (options_.prefix_allowed_tokens_fn) keep_allowed(tokens, logits);
  for (const int64_t token : options_.suppress_tokens) logit_of(token, logits, "suppressed") = kNever;
}

bool LogitsProcessor::applies_at(int64_t position) const {
  const bool by_options = !options_.logit_bias.empty() || options_.presence_penalty != 0 ||
                          options_.frequency_penalty != 0 || options_.prefix_allowed_tokens_fn ||
                          !options_.suppress_tokens.empty();
  return by_options || config_.forced_tokens.contains(position) || config_.repetition_penalty != 1 ||
         config_.no_repeat_ngram_size > 0 || position < config_.min_length || !config_.suppress_tokens.empty() ||
         (position == first_free_position_ && !config_.begin_suppress_tokens.empty());
}

void LogitsProcessor::penalize_generated(std::span<const int64_t> tokens, std::span<float> logits) const {
  std::vector<bool> is_present(logits.size());
  for (const int64_t token : tokens.subspan(text_.prompt_length)) {
    logits[token] -= options_.frequency_penalty + (is_present[token] ? 0 : options_.presence_penalty);
    is_present[token] = true;
  }
}

void LogitsProcessor::keep_allowed(std::span<const int64_t> tokens, std::span<float> logits) const {
  const std::vector<int64_t> allowed = options_.prefix_allowed_tokens_fn(text_.prompt_index, tokens);
  check(!allowed.empty(), "prefix_allowed_tokens_fn allows no token");
  std::vector<float> kept(logits.size(), kNever);
  for (const int64_t token : allowed) logit_of(token, kept, "allowed") = logit_of(token, logits, "allowed");
  std::ranges::copy(kept, logits.begin());
}

void LogitsProcessor::apply_config(std::span<const int64_t> tokens, std::span<float> logits) const {
  const int64_t position = std::ssize(tokens);
  const auto forced = config_.forced_tokens.find(position);
  if (forced != config_.forced_tokens.end() && !forced->second.empty()) return force_one_of(forced->second, logits);
  if (config_.repetition_penalty != 1) penalize_repetition(tokens, logits);
  if (config_.no_repeat_ngram_size > 0) ban_repeated_ngrams(tokens, logits);
  if (position < config_.min_length) ban(text_.stop_tokens, logits);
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
