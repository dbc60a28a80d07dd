#include "generation/decoding.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/buffer.h"
#include "core/check.h"
#include "core/convert.h"
#include "core/integer_math.h"
#include "generation/decoder_inputs.h"
#include "generation/kv_cache_rewrite.h"

namespace ferrule {
namespace {

// The layers are bound anew when the window grows, and attend in vain to half a step on average.
constexpr int64_t kWindowStep = 64;
constexpr uint64_t kLeastCapacity = 256;
// The prefill of a long prompt runs in chunks, which bounds the memory of its activations and masks.
constexpr int64_t kPrefillChunk = 512;

ExecutionContext context_of(const std::optional<Decoder>& wanted, const std::optional<Decoder>& other) {
  return (wanted ? wanted : other).value().engine.create_context();  // NOLINT(bugprone-unchecked-optional-access)
}

void select_outputs(const Decoder& decoder, ExecutionContext& context, bool with_states) {
  std::vector<std::string> names{decoder.logits};
  for (const Decoder::State& state : decoder.states) {
    if (with_states && !state.present.empty()) names.push_back(state.present);
  }
  context.select_outputs(names);
}

}  // namespace

Decoding::Decoding(const Decoders& decoders)
    : decoders_(decoders),
      without_past_(context_of(decoders.without_past, decoders.with_past)),
      with_past_(context_of(decoders.with_past, decoders.without_past)) {
  reset();
}

void Decoding::forget_text() {
  states_.clear();
  length_ = capacity_ = 0;
  without_past_.reset();
  with_past_.reset();
}

void Decoding::continue_from(const Decoding& other) {
  states_ = other.states_;
  length_ = other.length_;
}

void Decoding::reset() {
  forget_text();
  if (decoders_.without_past) select_outputs(*decoders_.without_past, without_past_, decoders_.with_past.has_value());
  if (decoders_.with_past) select_outputs(*decoders_.with_past, with_past_, true);
}

Tensor Decoding::advance(std::span<const int64_t> tokens, const Encoded& encoded, const RunOptions& options) {
  const auto beyond = decoders_.length_thresholds.upper_bound(std::ssize(tokens));
  const int64_t threshold = beyond == decoders_.length_thresholds.begin() ? 0 : *std::prev(beyond);
  if (length_ > 0 && length_ < threshold) reset();
  if (decoders_.without_past && (length_ == 0 || !decoders_.with_past))
    return start(*decoders_.without_past, tokens, encoded, options);
  const Decoder& decoder = decoders_.with_past.value();  // NOLINT(bugprone-unchecked-optional-access)
  const ValueSpec& ids = std::ranges::find(decoder.inputs, Decoder::Role::kTokens, &Decoder::Input::role)->spec;
  const bool takes_one_token = ids.shape && ids.shape->back().size == 1;
  const int64_t piece = decoders_.is_dynamically_quantized ? std::ssize(tokens) : kPrefillChunk;
  Tensor logits;
  while (length_ < std::ssize(tokens)) {
    const int64_t end = takes_one_token ? length_ + 1 : std::max(length_ + piece, threshold);
    logits = step(decoder, tokens.first(std::min<int64_t>(end, std::ssize(tokens))), encoded, options);
  }
  return logits;
}

void Decoding::feed(const Decoder& decoder, ExecutionContext& context, std::span<const int64_t> tokens, int64_t begin,
                    const Encoded& encoded) const {
  const int64_t count = std::ssize(tokens) - begin;
  const auto value_of = [&](const Decoder::Input& input) {
    switch (input.role) {
      case Decoder::Role::kTokens: return Tensor::of({1, count}, tokens.subspan(begin));
      case Decoder::Role::kLogitsToKeep: return value_for(input, 0, 1);
      case Decoder::Role::kEncoderStates: return encoded.states;
      case Decoder::Role::kEncoderMask: return encoded.mask;
      default: return value_for(input, begin, count);
    }
  };
  for (const Decoder::Input& input : decoder.inputs)
    context.set_input(input.spec.name, converted(value_of(input), input.spec.type));
}

Tensor Decoding::start(const Decoder& decoder, std::span<const int64_t> tokens, const Encoded& encoded,
                       const RunOptions& options) {
  feed(decoder, without_past_, tokens, 0, encoded);
  without_past_.run(options);
  if (decoders_.with_past) {
    for (const Decoder::State& state : decoder.states)
      states_[state.name] = without_past_.output(state.present).tensor();
  }
  length_ = std::ssize(tokens);
  return without_past_.output(decoder.logits).tensor();
}

// Capacity doubles, so a text is moved a few times in all. The KV caches share one buffer, to have huge pages.
void Decoding::make_room(const Decoder& decoder, int64_t window) {
  if (window <= capacity_) return;
  const auto capacity =
      static_cast<int64_t>(std::max(std::bit_ceil(static_cast<uint64_t>(window) + 1), kLeastCapacity));
  auto caches = decoder.states | std::views::filter(&Decoder::State::is_in_place);
  size_t bytes = 0;
  for (const Decoder::State& state : caches)
    bytes += checked_multiply(state.empty_shape[1] * state.empty_shape[3], capacity) * sizeof(float);
  const auto buffer = std::make_shared<Buffer>(Buffer::long_lived(bytes));
  // What is not filled must be finite, since it is multiplied by 0.
  std::fill_n(buffer->data(), bytes, std::byte());
  auto* next = reinterpret_cast<float*>(buffer->data());
  for (const Decoder::State& state : caches) {
    Tensor& cache = states_.at(state.name);
    Shape shape = state.empty_shape;
    shape[2] = cache.dim(2);
    check(cache.shape() == shape && shape[2] >= length_, "the decoders disagree on the shape of '{}': one makes {}",
          state.past, cache.shape());
    const Tensor filled = converted(cache.to(Device()), state.type);
    shape[2] = capacity;
    cache = Tensor::borrow(state.type, shape, next, {}, buffer);
    for (int64_t head = 0; head < shape[1]; ++head, next += capacity * shape[3]) {
      std::ranges::copy(filled.values<float>().subspan(head * filled.dim(2) * shape[3], length_ * shape[3]), next);
    }
    with_past_.set_input(state.past, cache);
    with_past_.bind_output(state.present, cache);
  }
  capacity_ = capacity;
}

Tensor Decoding::step(const Decoder& decoder, std::span<const int64_t> tokens, const Encoded& encoded,
                      const RunOptions& options) {
  const int64_t window = round_up(std::ssize(tokens), kWindowStep);
  feed(decoder, with_past_, tokens, length_, encoded);
  with_past_.set_input(KvCacheRewrite::kStart, Tensor::of<int64_t>({1}, {length_}));
  with_past_.set_input(KvCacheRewrite::kFilled, Tensor::empty(DataType::kFloat32, {length_, 0}));
  with_past_.set_input(KvCacheRewrite::kWindow, Tensor::empty(DataType::kFloat32, {window, 0}));
  for (const Decoder::State& state : decoder.states) {
    const auto [entry, is_new] = states_.try_emplace(state.name);
    check(!is_new || (length_ == 0 && !state.present.empty()),
          "nothing makes the input '{}'; give the decoder without a past, or the merged one", state.past);
    if (is_new) entry->second = Tensor::zeros(state.type, state.empty_shape);
    if (!state.is_in_place) with_past_.set_input(state.past, entry->second);
  }
  make_room(decoder, window);
  with_past_.run(options);
  for (const Decoder::State& state : decoder.states) {
    if (!state.is_in_place && !state.present.empty()) states_[state.name] = with_past_.output(state.present).tensor();
  }
  length_ = std::ssize(tokens);
  return with_past_.output(decoder.logits).tensor();
}

}  // namespace ferrule
