#include "ferrule/generator.h"

#include <array>
#include <cmath>

#include "core/os/paths.h"
#include "handles.h"
#include "settings.h"

using namespace ferrule;
using namespace ferrule::c;

struct ferrule_generator {
  Generator generator;
};

struct ferrule_token_stream {
  TokenStream stream;
  ferrule_token last{};
  std::vector<int64_t> top_ids{};
  std::vector<float> top_logprobs{};
};

namespace {

float real_in(std::string_view text) {
  if (const std::optional<float> number = parse_whole<float>(text)) return *number;
  fail(ErrorCode::kInvalidArgument, "expected a number, but got '{}'", text);
}

std::vector<int64_t> tokens_in(std::string_view text) {
  std::vector<int64_t> tokens;
  while (!text.empty()) {
    const std::string_view token = text.substr(0, text.find(','));
    tokens.push_back(count_in<int64_t>(token));
    text.remove_prefix(std::min(token.size() + 1, text.size()));
  }
  return tokens;
}

void set_cache_type(GeneratorOptions& to, std::string_view text) {
  constexpr std::array kTypes{DataType::kFloat32, DataType::kFloat16, DataType::kInt8};
  to.kv_cache_type = kTypes.at(choice_in<size_t>(text, {"float32", "float16", "int8"}));
}

void add_logit_bias(GenerationOptions& to, std::string_view text) {
  const auto [token, bias] = key_and_value_in(text);
  to.logit_bias[count_in<int64_t>(token)] = real_in(bias);
}

constexpr Setting<GeneratorOptions> kGeneratorSettings[] = {
    {"max_length", [](auto& to, std::string_view text) { to.max_length = count_in<int64_t>(text); }},
    {"kv_cache_limit", [](auto& to, std::string_view text) { to.kv_cache_limit = count_in<size_t>(text); }},
    {"kv_cache_type", set_cache_type},
};

constexpr Setting<GenerationOptions> kGenerationSettings[] = {
    {"max_new_tokens", [](auto& to, std::string_view text) { to.max_new_tokens = count_in<int64_t>(text); }},
    {"temperature", [](auto& to, std::string_view text) { to.temperature = real_in(text); }},
    {"top_k", [](auto& to, std::string_view text) { to.top_k = count_in<int64_t>(text); }},
    {"top_p", [](auto& to, std::string_view text) { to.top_p = real_in(text); }},
    {"min_p", [](auto& to, std::string_view text) { to.min_p = real_in(text); }},
    {"seed", [](auto& to, std::string_view text) { to.seed = count_in<uint64_t>(text); }},
    {"stop_tokens", [](auto& to, std::string_view text) { to.stop_tokens = tokens_in(text); }},
    {"stop_sequence", [](auto& to, std::string_view text) { to.stop_sequences.push_back(tokens_in(text)); }},
    {"suppress_tokens", [](auto& to, std::string_view text) { to.suppress_tokens = tokens_in(text); }},
    {"repetition_penalty", [](auto& to, std::string_view text) { to.repetition_penalty = real_in(text); }},
    {"presence_penalty", [](auto& to, std::string_view text) { to.presence_penalty = real_in(text); }},
    {"frequency_penalty", [](auto& to, std::string_view text) { to.frequency_penalty = real_in(text); }},
    {"logit_bias", add_logit_bias},
    {"logprobs", [](auto& to, std::string_view text) { to.logprobs = count_in<int64_t>(text); }},
    {"num_beams", [](auto& to, std::string_view text) { to.num_beams = count_in<int64_t>(text); }},
    {"length_penalty", [](auto& to, std::string_view text) { to.length_penalty = real_in(text); }},
    {"prompt_lookup_num_tokens",
     [](auto& to, std::string_view text) { to.prompt_lookup_num_tokens = count_in<int64_t>(text); }},
};

template <class Target>
Target read_settings(std::span<const Setting<Target>> known, const char* const* settings, size_t count) {
  Target result;
  for (const char* setting : array_of(settings, count, "settings")) {
    const auto [key, value] = key_and_value_in(required(setting, "settings"));
    apply_setting(known, key, value, result);
  }
  return result;
}

}  // namespace

ferrule_error* ferrule_generator_open(const char* path, const ferrule_options* options, const char* const* settings,
                                      size_t setting_count, ferrule_generator** generator) {
  return create(generator, [&] {
    return Generator::load(path_named(required(path, "path")), options_of(options),
                           read_settings<GeneratorOptions>(kGeneratorSettings, settings, setting_count));
  });
}

void ferrule_generator_release(ferrule_generator* generator) { delete generator; }

ferrule_error* ferrule_generator_stream(const ferrule_generator* generator, const int64_t* prompt, size_t prompt_length,
                                        const char* const* settings, size_t setting_count,
                                        const char* const* encoder_input_names,
                                        const ferrule_value* const* encoder_inputs, size_t encoder_input_count,
                                        ferrule_token_stream** stream) {
  return create(stream, [&] {
    return required(generator, "generator")
        ->generator.stream(array_of(prompt, prompt_length, "prompt"),
                           read_settings<GenerationOptions>(kGenerationSettings, settings, setting_count),
                           feed_of(encoder_input_names, encoder_inputs, encoder_input_count));
  });
}

ferrule_error* ferrule_token_stream_next(ferrule_token_stream* stream, const ferrule_cancellation* cancellation,
                                         const ferrule_token** token) {
  return guarded([&] {
    required(token, "token");
    const std::optional<GeneratedToken> next =
        required(stream, "stream")->stream.next_with_logprobs(run_options_of(cancellation));
    if (next) {
      stream->top_ids.clear();
      stream->top_logprobs.clear();
      for (const auto& [id, logprob] : next->top_logprobs) {
        stream->top_ids.push_back(id);
        stream->top_logprobs.push_back(logprob);
      }
      stream->last = {next->id, next->logprob.value_or(NAN), stream->top_ids.size(), stream->top_ids.data(),
                      stream->top_logprobs.data()};
    }
    *token = next ? &stream->last : nullptr;
  });
}

int64_t ferrule_token_stream_stop_token(const ferrule_token_stream* stream) {
  return stream ? stream->stream.stop_token().value_or(-1) : -1;
}

void ferrule_token_stream_release(ferrule_token_stream* stream) { delete stream; }
