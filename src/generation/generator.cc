#include "ferrule/generator.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/integer_math.h"
#include "core/os/paths.h"
#include "core/paged_batch.h"
#include "engine_file/engine_reader.h"
#include "generation/beam_search.h"
#include "generation/export_names.h"
#include "generation/shared_steps.h"
#include "generation/unshared_steps.h"

namespace ferrule {
namespace {

// Without a limit, the KV cache may take this much even if one text needs less, and keeps no more for later prompts.
constexpr size_t kUsualCacheBytes = size_t{1} << 30;
// A stream rides along with others' steps until it has so many tokens that nobody has taken.
constexpr size_t kMostUnread = 16;
constexpr int64_t kMostTextsOfAPrompt = 1024;

KvCache::Sizes with_limits(KvCache::Sizes sizes, std::optional<size_t> limit, std::optional<int64_t> max_length,
                           bool has_encoder) {
  const size_t page_bytes = sizes.page_bytes + sizes.window_page_bytes;
  if (limit) {
    check(*limit >= page_bytes + sizes.state_bytes, "kv_cache_limit is {} bytes, but one page of {} tokens takes {}",
          *limit, kPageTokens, page_bytes + sizes.state_bytes);
    sizes.limit = sizes.most_kept_bytes = *limit;
    return sizes;
  }
  const size_t pages =
      std::min<size_t>(ceil_div(max_length.value_or(INT64_MAX / 2), kPageTokens), INT64_MAX / page_bytes);
  sizes.most_kept_bytes = sizes.most_encoded_bytes = kUsualCacheBytes;
  sizes.limit =
      std::max(pages * page_bytes + sizes.state_bytes + (has_encoder ? kUsualCacheBytes : 0), kUsualCacheBytes);
  return sizes;
}

bool takes_past(const Model& decoder) {
  return std::ranges::any_of(decoder.inputs, [](const ValueSpec& input) { return state_name(input.name).has_value(); });
}

}  // namespace

struct Generator::Impl {
  Impl(const std::filesystem::path& path, const Options& options, const GeneratorOptions& own);

  // Returns the reason if the model does not suit that.
  std::string load_shared(const Options& options, const GeneratorOptions& own);
  TextRules rules_for(std::span<const int64_t> prompt, size_t index, const GenerationOptions& options,
                      const NamedValues& encoder_inputs) const;
  // Shared steps read a copy, which all the texts of a prompt share.
  struct EncoderInputs {
    NamedValues given;
    SharedSteps::EncoderInputs copy;
  };
  EncoderInputs kept(const NamedValues& inputs) const {
    return shared && !inputs.empty() ? EncoderInputs{{}, std::make_shared<EncoderRequest>(inputs)}
                                     : EncoderInputs{inputs, nullptr};
  }
  std::unique_ptr<LogitSource> source_for(const EncoderInputs& inputs) const {
    return shared ? shared->enrol(inputs.copy) : unshared->start(inputs.given);
  }
  const Session* encoder() const {
    if (shared) return shared->encoder() ? &shared->encoder()->session() : nullptr;
    return unshared->encoder() ? &*unshared->encoder() : nullptr;
  }

  ExportFiles files;
  GenerationConfig config;
  // One of the two is null.
  std::shared_ptr<SharedSteps> shared;
  std::shared_ptr<UnsharedSteps> unshared;
};

Generator::Impl::Impl(const std::filesystem::path& path, const Options& options, const GeneratorOptions& own)
    : files(path) {
  config = GenerationConfig::read(files.folder, files.max_length, options.logger);
  if (own.max_length) files.max_length = own.max_length;
  const std::string why_not = load_shared(options, own);
  if (shared) return;
  unshared = std::make_shared<UnsharedSteps>(files, options);
  const bool has_unmet_wish = own.kv_cache_limit || own.kv_cache_type;
  options.logger.log(
      has_unmet_wish ? Severity::kWarning : Severity::kVerbose,
      format_text("the texts of '{}' run one at a time and have no paged KV cache{}: {}", path_text(files.decoder),
                  has_unmet_wish ? ", so its limit and its type have no effect" : "", why_not));
}

std::string Generator::Impl::load_shared(const Options& options, const GeneratorOptions& own) {
  onnx::ByteSource source(files.decoder);
  const ModelFile file = read_model_file(source, options);
  std::optional<onnx::ByteSource> other_source;
  std::optional<ModelFile> with_past;
  if (!takes_past(file.model) && !files.decoder_with_past.empty())
    with_past = read_model_file(other_source.emplace(files.decoder_with_past), options);
  const Options completed = file.completed(options);
  std::optional<PagedDecoder> decoder;
  std::optional<Model> projections;
  try {
    std::variant<PagedModel, std::string> rewritten =
        rewrite_for_paging((with_past ? *with_past : file).model, file.model, completed, own.kv_cache_type);
    auto* const model = std::get_if<PagedModel>(&rewritten);
    if (model == nullptr) return std::get<std::string>(rewritten);
    if (const std::optional<int64_t> threshold = files.long_rope_threshold())
      model->length_thresholds.insert(*threshold);
    projections = std::move(model->projections);
    decoder.emplace(std::move(*model), completed, files.max_length);
  } catch (...) {
    rethrow_with_context((other_source ? *other_source : source).description());
  }
  std::optional<CrossAttentionEncoder> cross;
  if (projections) cross.emplace(load_encoder(files, options), *std::move(projections), completed);
  const KvCache::Sizes sizes = with_limits(decoder->sizes(), own.kv_cache_limit, files.max_length, cross.has_value());
  shared = std::make_shared<SharedSteps>(*std::move(decoder), std::move(cross), sizes);
  return {};
}

TextRules Generator::Impl::rules_for(std::span<const int64_t> prompt, size_t index, const GenerationOptions& options,
                                     const NamedValues& encoder_inputs) const {
  if (encoder() && encoder_inputs.empty())
    fail(ErrorCode::kInvalidArgument, "the model has an encoder, whose inputs are missing: {}",
         names_of(encoder()->inputs()));
  check(encoder() || encoder_inputs.empty(), "the model has no encoder to give inputs to");
  for (const auto& [name, count] :
       {std::pair("num_beams", options.num_beams), {"num_return_sequences", options.num_return_sequences}})
    check(count >= 1 && count <= kMostTextsOfAPrompt, "{} must be from 1 to {}, not {}", name, kMostTextsOfAPrompt,
          count);
  check(std::isfinite(options.length_penalty), "length_penalty must be finite, not {}", options.length_penalty);
  const bool draws = Sampler(options).draws();
  if (options.num_beams > 1) {
    check(!draws && options.prompt_lookup_num_tokens == 0, "a beam search neither samples nor looks tokens up");
    check(options.num_return_sequences <= options.num_beams, "num_return_sequences cannot exceed num_beams");
  } else {
    check(options.length_penalty == 1, "length_penalty needs num_beams");
    check(draws || options.num_return_sequences == 1, "num_return_sequences needs sampling or num_beams");
  }
  if (options.prompt_lookup_num_tokens > 0 && (unshared || options.prefix_allowed_tokens_fn))
    fail(ErrorCode::kUnsupported, "prompt lookup needs a model whose texts share steps, and no callback");
  std::vector<int64_t> tokens(prompt.begin(), prompt.end());
  if (tokens.empty() && encoder() && files.start_token) tokens.push_back(*files.start_token);
  return {config,
          std::move(tokens),
          index,
          options,
          options.stop_tokens.value_or(files.stop_tokens),
          files.max_length.value_or(INT64_MAX)};
}

/// A text comes in one of three ways: chosen in the shared steps, chosen here, or whole from a beam search.
struct TokenStream::Impl {
  Impl(std::shared_ptr<Generator::Impl> given_model, TextRules rules, int64_t sample,
       Generator::Impl::EncoderInputs inputs)
      : model(std::move(given_model)), encoder_inputs(std::move(inputs)) {
    if (rules.options().num_beams > 1) {
      beams = std::move(rules);
    } else {
      text.emplace(std::move(rules), sample);
    }
  }

  // Joins the shared steps, if its tokens can be chosen there.
  void start(size_t most_unread) {
    if (!text || !model->shared || text->calls_back()) return;
    ticket = model->shared->enrol(*std::move(text), encoder_inputs.copy, most_unread);
    text.reset();
  }

  std::optional<GeneratedToken> next(const RunOptions& options) {
    start(kMostUnread);
    if (ticket) {
      std::optional<GeneratedToken> token = ticket->next(options);
      has_ended = !token;
      if (has_ended) stop_token = ticket->stop_token();
      return token;
    }
    if (beams) {
      const Completion best = search_beams(*beams, model->source_for(encoder_inputs), options).front();
      unread.assign(best.tokens.begin(), best.tokens.end());
      stop_token = best.stop_token;
      beams.reset();
    }
    while (unread.empty() && text && !text->has_ended()) choose_here(*text, options);
    has_ended = unread.empty();
    if (has_ended) return std::nullopt;
    GeneratedToken token = std::move(unread.front());
    unread.pop_front();
    return token;
  }

  void choose_here(Text& own, const RunOptions& options) {
    if (!source) source = model->source_for(encoder_inputs);
    source->ask(own.tokens());
    std::vector<float> logits = source->wait(options);
    own.choose_next(logits);
    std::ranges::move(own.take_released(), std::back_inserter(unread));
    stop_token = own.stop_token();
    if (own.has_ended()) return source.reset();
    source->ask(own.tokens());  // It can then ride along with the steps of others.
  }

  std::shared_ptr<Generator::Impl> model;
  Generator::Impl::EncoderInputs encoder_inputs;
  std::optional<Text> text;
  std::optional<TextRules> beams;
  std::unique_ptr<SharedSteps::Ticket> ticket;
  std::unique_ptr<LogitSource> source;
  std::deque<GeneratedToken> unread;
  bool has_ended = false;
  std::optional<int64_t> stop_token;
};

TokenStream::TokenStream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
TokenStream::TokenStream(TokenStream&&) noexcept = default;
TokenStream& TokenStream::operator=(TokenStream&&) noexcept = default;
TokenStream::~TokenStream() = default;

std::optional<GeneratedToken> TokenStream::next_with_logprobs(const RunOptions& options) {
  check(impl_ != nullptr, "the stream has been moved from");
  return impl_->has_ended ? std::nullopt : impl_->next(options);
}

std::optional<int64_t> TokenStream::next(const RunOptions& options) {
  const std::optional<GeneratedToken> token = next_with_logprobs(options);
  return token ? std::optional(token->id) : std::nullopt;
}

std::optional<int64_t> TokenStream::stop_token() const {
  return impl_ && impl_->has_ended ? impl_->stop_token : std::nullopt;
}

Generator::Generator(const std::filesystem::path& path, const Options& options, std::optional<int64_t> max_length)
    : Generator(load(path, options, {.max_length = max_length})) {}

Generator Generator::load(const std::filesystem::path& path, const Options& options,
                          const GeneratorOptions& generator_options) {
  using enum DataType;
  check(generator_options.max_length.value_or(1) >= 1, "max_length must be 1 or more, not {}",
        generator_options.max_length.value_or(1));
  const DataType cache_type = generator_options.kv_cache_type.value_or(kFloat32);
  check(cache_type == kFloat32 || cache_type == kFloat16 || cache_type == kInt8,
        "a KV cache is of float32, float16 or int8, not of {}", cache_type);
  check(options.extra_outputs.empty(), "a Generator gives no extra outputs");
  check(options.optimized_model_path.empty(), "a Generator writes no optimized model");
  check(!options.skip_padding, "skip_padding is for sessions: a Generator reads no padding");
  Generator generator;
  generator.impl_ = std::make_shared<Impl>(path, options, generator_options);
  return generator;
}

std::optional<int64_t> Generator::max_length() const { return impl_->files.max_length; }

std::vector<ValueSpec> Generator::encoder_inputs() const {
  return impl_->encoder() ? impl_->encoder()->inputs() : std::vector<ValueSpec>();
}

bool Generator::shares_steps() const { return impl_->shared != nullptr; }

bool Generator::keeps_cache_in_place() const {
  if (shares_steps()) return true;
  const std::optional<Decoder>& decoder = impl_->unshared->decoders().with_past;
  return decoder && std::ranges::all_of(decoder->states, [](const Decoder::State& state) {
           return state.is_in_place || state.present.empty();
         });
}

KvCacheUsage Generator::kv_cache_usage() const { return shares_steps() ? impl_->shared->usage() : KvCacheUsage(); }

Profile Generator::take_profile() const {
  Profile whole;
  const auto add = [&](const Engine& engine) {
    Profile part = engine.take_profile();
    std::ranges::move(part.events, std::back_inserter(whole.events));
    whole.dropped_events += part.dropped_events;
  };
  if (impl_->encoder()) add(impl_->encoder()->engine());
  if (shares_steps()) {
    if (const auto& encoder = impl_->shared->encoder()) add(encoder->projections());
    add(impl_->shared->engine());
    return whole;
  }
  const Decoders& decoders = impl_->unshared->decoders();
  for (const std::optional<Decoder>& decoder : {decoders.without_past, decoders.with_past}) {
    if (decoder) add(decoder->engine);
  }
  return whole;
}

TokenStream Generator::stream(std::span<const int64_t> prompt, const GenerationOptions& options,
                              const NamedValues& encoder_inputs) const {
  check(options.num_return_sequences == 1, "a stream is one text: num_return_sequences is for generate_batch");
  return TokenStream(std::make_unique<TokenStream::Impl>(impl_, impl_->rules_for(prompt, 0, options, encoder_inputs), 0,
                                                         impl_->kept(encoder_inputs)));
}

std::vector<int64_t> Generator::generate(std::span<const int64_t> prompt, const GenerationOptions& options,
                                         const NamedValues& encoder_inputs, const RunOptions& run_options) const {
  check(!options.logprobs, "generate gives only token ids: logprobs is for stream and complete");
  TokenStream text = stream(prompt, options, encoder_inputs);
  std::vector<int64_t> tokens;
  while (const std::optional<int64_t> token = text.next(run_options)) tokens.push_back(*token);
  return tokens;
}

std::vector<std::vector<int64_t>> Generator::generate_batch(std::span<const std::vector<int64_t>> prompts,
                                                            const GenerationOptions& options,
                                                            std::span<const NamedValues> encoder_inputs,
                                                            const RunOptions& run_options) const {
  check(!options.logprobs, "generate_batch gives only token ids: logprobs is for stream and complete");
  std::vector<std::vector<int64_t>> texts;
  for (const Completion& text : complete(prompts, options, encoder_inputs, run_options))
    std::ranges::transform(text.tokens, std::back_inserter(texts.emplace_back()), &GeneratedToken::id);
  return texts;
}

std::vector<Completion> Generator::complete(std::span<const std::vector<int64_t>> prompts,
                                            const GenerationOptions& options,
                                            std::span<const NamedValues> encoder_inputs,
                                            const RunOptions& run_options) const {
  check(encoder_inputs.empty() || encoder_inputs.size() == prompts.size(),
        "there are {} prompts, but encoder inputs for {}", prompts.size(), encoder_inputs.size());
  const auto inputs_of = [&](size_t prompt) { return encoder_inputs.empty() ? NamedValues() : encoder_inputs[prompt]; };
  std::vector<TextRules> rules;
  for (size_t i = 0; i < prompts.size(); ++i) {
    try {
      rules.push_back(impl_->rules_for(prompts[i], i, options, inputs_of(i)));
    } catch (...) {
      rethrow_with_context(format_text("prompt {}", i));
    }
  }
  std::vector<Completion> completions;
  std::deque<TokenStream::Impl> streams;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const Impl::EncoderInputs inputs = impl_->kept(inputs_of(i));
    if (options.num_beams > 1) {
      std::vector<Completion> best = search_beams(rules[i], impl_->source_for(inputs), run_options);
      check(std::ssize(best) >= options.num_return_sequences,
            "prompt {}: the options allow only {} texts, but num_return_sequences is {}", i, best.size(),
            options.num_return_sequences);
      best.resize(options.num_return_sequences);
      std::ranges::move(best, std::back_inserter(completions));
      continue;
    }
    for (int64_t sample = 0; sample < options.num_return_sequences; ++sample)
      streams.emplace_back(impl_, rules[i], sample, inputs).start(SIZE_MAX);
  }
  for (; !streams.empty(); streams.pop_front()) {
    Completion& completion = completions.emplace_back();
    while (std::optional<GeneratedToken> token = streams.front().next(run_options))
      completion.tokens.push_back(*std::move(token));
    completion.stop_token = streams.front().stop_token;
  }
  return completions;
}

}  // namespace ferrule
