#include "ferrule/generator.h"

#include <algorithm>
#include <atomic>

#include "core/check.h"
#include "core/convert.h"
#include "generation/decoding.h"
#include "generation/export_files.h"
#include "generation/logits_processor.h"
#include "generation/sampler.h"
#include "plan/compiled_model.h"

namespace ferrule {
namespace {

constexpr std::string_view kEncoderMask = "attention_mask";

bool reads_encoder(const std::optional<Decoder>& decoder) {
  const auto is_of_encoder = [](const Decoder::Input& input) {
    return input.role == Decoder::Role::kEncoderStates || input.role == Decoder::Role::kEncoderMask;
  };
  return decoder && std::ranges::any_of(decoder->inputs, is_of_encoder);
}

Decoding::Encoded encode(const Session& encoder, NamedValues inputs, const RunOptions& options) {
  const auto mask_spec = std::ranges::find(encoder.inputs(), kEncoderMask, &ValueSpec::name);
  const auto is_mask = [](const auto& input) { return input.first == kEncoderMask; };
  if (mask_spec != encoder.inputs().end() && std::ranges::none_of(inputs, is_mask)) {
    const int64_t length = inputs.front().second.tensor().dim(1);
    inputs.emplace_back(kEncoderMask,
                        converted(Tensor::of({1, length}, std::vector<int64_t>(length, 1)), mask_spec->type));
  }
  const std::vector<std::string> wanted{encoder.outputs().front().name};
  const Tensor states = encoder.run(inputs, wanted, options)[0].tensor();
  check(states.rank() >= 2 && states.dim(0) == 1, "a Generator makes one text at a time, but the encoder gives {}",
        states.shape());
  const auto mask = std::ranges::find_if(inputs, is_mask);
  return {states, mask == inputs.end() ? Tensor() : mask->second.tensor()};
}

}  // namespace

struct Generator::Impl {
  explicit Impl(const std::filesystem::path& path) : files(path) {}
  ~Impl() { exchange_idle(nullptr); }

  std::unique_ptr<Decoding> take_decoding() {
    std::unique_ptr<Decoding> decoding = exchange_idle(nullptr);
    return decoding ? std::move(decoding) : std::make_unique<Decoding>(decoders);
  }
  void give_back(std::unique_ptr<Decoding> decoding) {
    decoding->reset();
    exchange_idle(std::move(decoding));
  }
  std::unique_ptr<Decoding> exchange_idle(std::unique_ptr<Decoding> next) {
    return std::unique_ptr<Decoding>(idle.exchange(next.release()));
  }

  ExportFiles files;
  GenerationConfig config;
  Decoders decoders;
  std::optional<Session> encoder;
  // It is owned, and has the plans of earlier texts. There is no lock, which a forked child could find taken.
  std::atomic<Decoding*> idle{nullptr};
};

struct TokenStream::Impl {
  std::shared_ptr<Generator::Impl> model;
  LogitsProcessor processor;
  Sampler sampler;
  std::vector<int64_t> stop_tokens;
  NamedValues encoder_inputs;  // Until they have been encoded.
  std::vector<int64_t> tokens;
  int64_t room;  // For more tokens.
  std::unique_ptr<Decoding> decoding{};
  Decoding::Encoded encoded{};
  Tensor logits{};  // While no token has been chosen from them.
  std::optional<int64_t> stop_token{};
};

TokenStream::TokenStream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
TokenStream::TokenStream(TokenStream&&) noexcept = default;
TokenStream& TokenStream::operator=(TokenStream&&) noexcept = default;
TokenStream::~TokenStream() = default;

std::optional<int64_t> TokenStream::next(const RunOptions& options) {
  check(impl_ != nullptr, "the stream has been moved from");
  Impl& text = *impl_;
  if (text.room == 0) return std::nullopt;
  if (const std::optional<Session>& encoder = text.model->encoder; encoder && !text.encoder_inputs.empty()) {
    text.encoded = encode(*encoder, text.encoder_inputs, options);
    text.encoder_inputs.clear();
  }
  if (!text.decoding) text.decoding = text.model->take_decoding();
  if (text.logits.size() == 0) text.logits = text.decoding->advance(text.tokens, text.encoded, options);
  check(text.logits.size() > 0, "the model gives no logits");
  const std::span<float> scores = text.logits.mutable_values<float>().last(text.logits.dim(-1));
  text.processor.apply(text.tokens, scores);
  const int64_t token = text.sampler.choose(scores);
  text.logits = {};
  text.tokens.push_back(token);
  if (std::ranges::count(text.stop_tokens, token) > 0) text.stop_token = token;
  text.room = text.stop_token ? 0 : text.room - 1;
  if (text.room == 0) text.model->give_back(std::move(text.decoding));
  return text.stop_token ? std::nullopt : std::optional(token);
}

std::optional<int64_t> TokenStream::stop_token() const { return impl_ ? impl_->stop_token : std::nullopt; }

Generator::Generator(const std::filesystem::path& path, const Options& options, std::optional<int64_t> max_length)
    : impl_(std::make_shared<Impl>(path)) {
  check(max_length.value_or(1) >= 1, "max_length must be 1 or more, not {}", max_length.value_or(1));
  check(options.extra_outputs.empty(), "a Generator gives no extra outputs");
  check(options.optimized_model_path.empty(), "a Generator writes no optimized model");
  ExportFiles& files = impl_->files;
  impl_->config = GenerationConfig::read(files.folder, files.max_length, options.logger);
  if (max_length) files.max_length = max_length;
  Decoders& decoders = impl_->decoders;
  decoders.load(files.decoder, options);
  if (!decoders.with_past && !files.decoder_with_past.empty()) decoders.load(files.decoder_with_past, options);
  if (files.short_rope_length)
    decoders.length_thresholds.insert(std::min<int64_t>(*files.short_rope_length, INT32_MAX) + 1);
  if (!reads_encoder(decoders.without_past) && !reads_encoder(decoders.with_past)) return;
  if (files.encoder.empty()) {
    fail(ErrorCode::kFile,
         "'{}' needs an encoder: name it decoder_model.onnx or decoder_model_merged.onnx, and put encoder_model.onnx "
         "beside it",
         files.decoder.string());
  }
  const Session& encoder = impl_->encoder.emplace(files.encoder, options);
  check(!encoder.outputs().empty(), "the encoder '{}' has no output", files.encoder.string());
}

std::optional<int64_t> Generator::max_length() const { return impl_->files.max_length; }

std::vector<ValueSpec> Generator::encoder_inputs() const {
  const std::optional<Session>& encoder = impl_->encoder;
  return encoder ? encoder->inputs() : std::vector<ValueSpec>();
}

bool Generator::keeps_cache_in_place() const {
  const std::optional<Decoder>& decoder = impl_->decoders.with_past;
  return decoder && std::ranges::all_of(decoder->states, [](const Decoder::State& state) {
           return state.is_in_place || state.present.empty();
         });
}

Profile Generator::take_profile() const {
  Profile whole;
  const auto add = [&](const Engine& engine) {
    Profile part = engine.take_profile();
    std::ranges::move(part.events, std::back_inserter(whole.events));
    whole.dropped_events += part.dropped_events;
  };
  if (const std::optional<Session>& encoder = impl_->encoder) add(encoder->engine());
  for (const std::optional<Decoder>& decoder : {impl_->decoders.without_past, impl_->decoders.with_past}) {
    if (decoder) add(decoder->engine);
  }
  return whole;
}

TokenStream Generator::stream(std::span<const int64_t> prompt, const GenerationOptions& options,
                              const NamedValues& encoder_inputs) const {
  const ExportFiles& files = impl_->files;
  const std::optional<Session>& encoder = impl_->encoder;
  if (encoder && encoder_inputs.empty())
    fail(ErrorCode::kInvalidArgument, "the model has an encoder, whose inputs are missing: {}",
         names_of(encoder->inputs()));
  check(encoder || encoder_inputs.empty(), "the model has no encoder to give inputs to");
  std::vector<int64_t> tokens(prompt.begin(), prompt.end());
  if (tokens.empty() && encoder && files.start_token) tokens.push_back(*files.start_token);
  check(!tokens.empty(), "the prompt is empty");
  check(std::ranges::min(tokens) >= 0, "the prompt has the token {}, which is negative", std::ranges::min(tokens));
  const int64_t limit = files.max_length.value_or(INT64_MAX);
  check(std::ssize(tokens) <= limit, "the prompt has {} tokens, but the model reads at most {}; shorten it",
        tokens.size(), limit);
  const int64_t wanted = options.max_new_tokens.value_or(INT64_MAX);
  check(wanted >= 0, "max_new_tokens must be 0 or more, not {}", wanted);
  // The last token is not read.
  const int64_t room = std::min(wanted, limit - std::ssize(tokens) + 1);
  const std::vector<int64_t> stop_tokens = options.stop_tokens.value_or(files.stop_tokens);
  LogitsProcessor processor(impl_->config, {.prompt_length = std::ssize(tokens),
                                            .max_new_tokens = options.max_new_tokens,
                                            .stop_tokens = stop_tokens,
                                            .banned_tokens = options.suppress_tokens,
                                            .longest = limit < INT64_MAX ? limit + 1 : limit});
  return TokenStream(std::make_unique<TokenStream::Impl>(TokenStream::Impl{
      impl_, std::move(processor), Sampler(options), stop_tokens, encoder_inputs, std::move(tokens), room}));
}

std::vector<int64_t> Generator::generate(std::span<const int64_t> prompt, const GenerationOptions& options,
                                         const NamedValues& encoder_inputs, const RunOptions& run_options) const {
  TokenStream text = stream(prompt, options, encoder_inputs);
  std::vector<int64_t> tokens;
  while (const std::optional<int64_t> token = text.next(run_options)) tokens.push_back(*token);
  return tokens;
}

}  // namespace ferrule
