#include "generation/generation_config.h"

#include <array>

#include "core/check.h"
#include "generation/configuration.h"

namespace ferrule {
namespace {

/// A key that changes the tokens unless it has its neutral value, or the key that it depends on has.
struct UnobeyedKey {
  const char* name;
  double neutral = 0;
  std::string_view depends_on{};
};

constexpr auto kUnobeyedKeys = std::to_array<UnobeyedKey>({
    {"do_sample"},
    {"temperature", 1, "do_sample"},
    {"top_k", 0, "do_sample"},
    {"top_p", 1, "do_sample"},
    {"top_h", 0, "do_sample"},
    {"min_p", 0, "do_sample"},
    {"typical_p", 1, "do_sample"},
    {"epsilon_cutoff", 0, "do_sample"},
    {"eta_cutoff", 0, "do_sample"},
    {"num_beams", 1},
    {"length_penalty", 1, "num_beams"},
    {"early_stopping", 0, "num_beams"},
    {"num_beam_groups", 1, "num_beams"},
    {"diversity_penalty", 0, "num_beams"},
    {"num_return_sequences", 1},
    {"bad_words_ids"},
    {"constraints"},
    {"dola_layers"},
    {"encoder_no_repeat_ngram_size"},
    {"encoder_repetition_penalty", 1},
    {"exponential_decay_length_penalty"},
    {"force_words_ids"},
    {"guidance_scale", 1},
    {"language"},
    {"max_time"},
    {"min_new_tokens"},
    {"penalty_alpha"},
    {"return_timestamps"},
    {"sequence_bias"},
    {"stop_strings"},
    {"task"},
    {"token_healing"},
    {"watermarking_config"},
});

bool is_set(const Json* value, double neutral = 0) {
  if (value == nullptr || value->empty()) return false;
  if (value->is_boolean()) return value->get<bool>();
  return !value->is_number() || value->get<double>() != neutral;
}

std::vector<std::string_view> unobeyed_keys(const Configuration& settings, const GenerationConfig& config,
                                            std::optional<int64_t> model_limit) {
  std::vector<std::string_view> names;
  for (const UnobeyedKey& key : kUnobeyedKeys) {
    const bool is_in_effect = key.depends_on.empty() || std::ranges::count(names, key.depends_on) > 0;
    if (is_in_effect && is_set(settings.find(key.name), key.neutral)) names.emplace_back(key.name);
  }
  if (!config.forced_eos_tokens.empty()) return names;
  // Old files have transformers' default, which nobody chose.
  constexpr int64_t kDefaultMaxLength = 20;
  if (config.max_new_tokens) {
    names.emplace_back("max_new_tokens");
  } else if (config.max_length && config.max_length != kDefaultMaxLength &&
             config.max_length < model_limit.value_or(INT64_MAX)) {
    names.emplace_back("max_length");
  }
  return names;
}

float read_repetition_penalty(const Configuration& settings) {
  constexpr const char* kKey = "repetition_penalty";
  const Json* const value = settings.find(kKey);
  if (value && !(value->is_number() && value->get<float>() > 0)) settings.refuse(kKey, *value, "a number above 0");
  return value ? value->get<float>() : 1;
}

void read_forced_tokens(const Configuration& settings, GenerationConfig& config) {
  if (const std::optional<int64_t> first = settings.first_of({"forced_bos_token_id"}))
    config.forced_tokens[1] = {*first};
  constexpr const char* kKey = "forced_decoder_ids";
  for (const Json& pair : settings.find(kKey) ? *settings.find(kKey) : Json::array()) {
    if (!pair.is_array() || pair.size() != 2) settings.refuse(kKey, pair, "pairs of a position and a token");
    const int64_t position = settings.as_integer(kKey, pair[0]);
    if (position < 0 || position > INT32_MAX) settings.refuse(kKey, pair, "pairs of a position and a token");
    if (!pair[1].is_null()) config.forced_tokens[position] = {settings.as_integer(kKey, pair[1])};
  }
  // Whisper leaves the first position open, for the likeliest of its languages.
  if (const Json* const languages = settings.find("lang_to_id"); languages && !config.forced_tokens.contains(1)) {
    for (const Json& token : *languages) config.forced_tokens[1].push_back(settings.as_integer("lang_to_id", token));
  }
  if (!is_set(settings.find("return_timestamps")))
    config.no_timestamps_token = settings.first_of({"no_timestamps_token_id"});
}

}  // namespace

GenerationConfig GenerationConfig::read(const std::filesystem::path& folder, std::optional<int64_t> model_limit,
                                        const Logger& logger) {
  // As in transformers, one file holds them all. Older models have them among their other settings.
  Configuration settings;
  if (!settings.add(folder, "generation_config.json") && !settings.add(folder, "genai_config.json", {"search"}))
    settings.add(folder, "config.json");
  GenerationConfig config{.repetition_penalty = read_repetition_penalty(settings),
                          .no_repeat_ngram_size = settings.first_of({"no_repeat_ngram_size"}).value_or(0),
                          .min_length = settings.first_of({"min_length"}).value_or(0),
                          .suppress_tokens = settings.integers("suppress_tokens"),
                          .begin_suppress_tokens = settings.integers("begin_suppress_tokens"),
                          .forced_eos_tokens = settings.integers("forced_eos_token_id"),
                          .max_new_tokens = settings.first_of({"max_new_tokens"}),
                          .max_length = settings.first_of({"max_length"})};
  read_forced_tokens(settings, config);
  if (const std::vector<std::string_view> names = unobeyed_keys(settings, config, model_limit); !names.empty()) {
    logger.log(Severity::kWarning,
               format_text("'{}' sets {}, which a Generator does not take from there, so the tokens may differ from "
                           "transformers'",
                           settings.origin(names[0].data()), join(names, ", ")));
  }
  return config;
}

}  // namespace ferrule
