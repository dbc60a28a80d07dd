// The layers of language models, other than softmax attention, that depend on the order of the tokens.
#include "ops/standard/token_mixing.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/row_product.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

// These operators take no doubles, so their kernels see only floats.
void require_single_precision(const ShapeContext& context, size_t index) {
  require_type(context, index, {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16});
}

const float* floats_of(const KernelContext& context, size_t index) {
  return context.has_input(index) ? context.input(index).values<float>().data() : nullptr;
}

void rotary_rule(ShapeContext& context) {
  require_single_precision(context, 0);
  require_common_type(context, kFloats, {1, 2});
  require_type(context, 3, {DataType::kInt64});
  const Dims& x = context.shape(0);
  context.set_shape(0, x);
  check(x.size() == 3 || x.size() == 4, "the input must have rank 3 or 4, but its shape is {}", x);
  const Dim head =
      x.size() == 4 ? x[3] : divide_evenly(x[2], count_attribute(context.attributes(), "num_heads"), "the hidden size");
  const int64_t stated = context.attributes().as<RotaryEmbeddingAttributes>().rotated_size;
  check(stated >= 0 && !is_negative(head - stated), "cannot rotate {} of {} features", stated, head);
  const Dim pairs = divide_evenly(stated > 0 ? stated : head, 2, "the number of rotated features");
  const Dim length = x[x.size() - 2];
  // A batch of 1 serves every batch entry.
  const Dim batch = context.input(context.has_input(3) ? 3 : 1).dim(0);
  check(batch == 1 || !differs(batch, x[0]), "the positions are for a batch of {}, not {}", batch, x[0]);
  require_shape(context, 3, {batch, length}, "the positions");
  require_shape(context, 1, context.has_input(3) ? Dims{Dim(), pairs} : Dims{batch, length, pairs}, "the cosines");
  require_shape(context, 2, context.shape(1), "the sines");
}

void rotary_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const int64_t length = x.dim(-2);
  const int64_t heads = x.rank() == 4 ? x.dim(1) : context.attributes().as<RotaryEmbeddingAttributes>().heads;
  const int64_t head_size = x.rank() == 4 ? x.dim(3) : x.dim(2) / heads;
  const int64_t pairs = context.input(1).dim(-1);
  const int64_t rows = size_between(context.input(1).shape(), 0, context.input(1).shape().size() - 1);
  const bool interleaved = context.attributes().as<RotaryEmbeddingAttributes>().is_interleaved;
  const auto positions = context.has_input(3) ? context.input(3).values<int64_t>() : std::span<const int64_t>();
  store(x, context.output());
  float* const y = context.output().mutable_values<float>().data();
  const float* const cosines = floats_of(context, 1);
  const float* const sines = floats_of(context, 2);
  for_each_item(context, x.size() / head_size, head_size, [&](int64_t item, int /*worker*/) {
    const int64_t token = x.rank() == 4 ? item / (heads * length) * length + item % length : item / heads;
    const int64_t row = positions.empty() ? token % rows : normalize_index(positions[token % positions.size()], rows);
    for (int64_t i = 0; i < pairs; ++i) {
      float& real = y[item * head_size + (interleaved ? 2 * i : i)];
      float& imaginary = y[item * head_size + (interleaved ? 2 * i + 1 : pairs + i)];
      const float cosine = cosines[row * pairs + i];
      const float sine = sines[row * pairs + i];
      imaginary = sine * std::exchange(real, cosine * real - sine * imaginary) + cosine * imaginary;
    }
  });
}

void causal_conv_rule(ShapeContext& context) {
  require_single_precision(context, 0);
  require_common_type(context, kFloats, {1, 2, 3});
  const Dims& x = context.shape(0, 3);
  const Dim taps = context.input(1).dim(2);
  check(taps != 0, "the kernel is empty");
  const Dims state{x[0], x[1], (taps - 1) * context.attributes().as<CausalConvAttributes>().dilation};
  require_shape(context, 1, {x[1], 1, taps}, "the weights");
  require_shape(context, 2, {x[1]}, "the bias");
  require_shape(context, 3, state, "the past state");
  context.set_shape(0, x);
  context.set_shape(1, state);
}

void causal_conv_kernel(KernelContext& context) {
  const int64_t channels = context.input(0).dim(1);
  const int64_t length = context.input(0).dim(2);
  const int64_t taps = context.input(1).dim(2);
  const int64_t dilation = context.attributes().as<CausalConvAttributes>().dilation;
  const int64_t kept = (taps - 1) * dilation;
  const bool swish = context.attributes().as<CausalConvAttributes>().has_swish();
  const float* const bias = floats_of(context, 2);
  const float* const past = floats_of(context, 3);
  float* const y = context.output().mutable_values<float>().data();
  float* const present = context.has_output(1) ? context.output(1).mutable_values<float>().data() : nullptr;
  const WorkerScratch<float> signals(context, kept + length);
  for_each_item(context, context.input(0).dim(0) * channels, length * taps, [&](int64_t row, int worker) {
    float* const signal = signals[worker].data();
    past ? std::copy_n(past + row * kept, kept, signal) : std::fill_n(signal, kept, 0);
    std::copy_n(floats_of(context, 0) + row * length, length, signal + kept);
    multiply_row(floats_of(context, 1) + row % channels * taps, 1, signal, dilation, taps, length, y + row * length);
    for (float& value : std::span(y + row * length, length)) {
      if (bias) value += bias[row % channels];
      if (swish) value *= sigmoid(value);
    }
    if (present) std::copy_n(signal + length, kept, present + row * kept);
  });
}

void check_heads(const LinearAttentionAttributes& settings) {
  check(settings.stated_value_heads >= 0 && settings.stated_value_heads <= INT32_MAX,
        "attribute 'v_num_heads' is out of range: {}", settings.stated_value_heads);
  check(settings.stated_value_heads == 0 || settings.query_heads == settings.key_heads,
        "with 'v_num_heads', the queries must have as many heads as the keys");
  divide_evenly(settings.query_heads, settings.key_heads, "the number of query heads");
  divide_evenly(settings.value_heads(), settings.key_heads, "the number of value heads");
}

void linear_attention_rule(ShapeContext& context) {
  using enum LinearAttentionAttributes::Input;
  using enum LinearAttentionAttributes::Update;
  for (const size_t state : {1, 2})
    context.set_type(state, context.type(context.has_input(kPastState) ? kPastState : kQueries));
  for (size_t i = 0; i < context.num_inputs(); ++i) require_single_precision(context, i);
  const auto settings = context.attributes().as<LinearAttentionAttributes>();
  check(context.has_input(kDecay) == (settings.update == kGated || settings.update == kGatedDelta),
        "the decay goes with the gated rules, and only with them");
  check(context.has_input(kRate) == (settings.update == kDelta || settings.update == kGatedDelta),
        "beta goes with the delta rules, and only with them");
  check_heads(settings);
  const int64_t heads = settings.value_heads();
  const Dims& queries = context.shape(kQueries, 3);
  const Dim key_size = divide_evenly(queries[2], settings.query_heads, "the size of the queries");
  const Dim value_size = divide_evenly(context.input(kValues).dim(2), heads, "the size of the values");
  const auto require_width = [&](size_t input, Dim usual, Dim other, std::string_view what) {
    const bool is_other = context.has_input(input) && !differs(context.input(input).dim(2), other);
    require_shape(context, input, {queries[0], queries[1], is_other ? other : usual}, what);
  };
  require_shape(context, kKeys, {queries[0], queries[1], key_size * settings.key_heads}, "the keys");
  require_shape(context, kValues, {queries[0], queries[1], Dim()}, "the values");
  require_width(kDecay, heads, key_size * heads, "the decay");
  require_width(kRate, heads, 1, "beta");
  const Dims state{queries[0], heads, key_size, value_size};
  require_shape(context, kPastState, state, "the past state");
  context.set_shape(0, {queries[0], queries[1], value_size * settings.output_heads()});
  context.set_shape(1, state);
  context.set_shape(2, {queries[0], queries[1], heads, key_size, value_size});
}

// `y += factor * x`
void add_multiple(const float* x, float factor, std::span<float> y) {
  float* const to = y.data();
#pragma omp simd
  for (size_t i = 0; i < y.size(); ++i) to[i] += factor * x[i];
}

void scale_in_place(std::span<float> y, float factor) {
  float* const to = y.data();
#pragma omp simd
  for (size_t i = 0; i < y.size(); ++i) to[i] *= factor;
}

void linear_attention_kernel(KernelContext& context) {
  using enum LinearAttentionAttributes::Input;
  const auto settings = context.attributes().as<LinearAttentionAttributes>();
  const int64_t heads = settings.value_heads();
  const int64_t readers = settings.output_heads() / heads;
  const int64_t batch = context.input(kKeys).dim(0);
  const int64_t length = context.input(kKeys).dim(1);
  const int64_t key_size = context.input(kKeys).dim(2) / settings.key_heads;
  const int64_t value_size = context.input(kValues).dim(2) / heads;
  const int64_t state_size = key_size * value_size;
  const float scale = settings.scale_for(key_size);
  Tensor states = context.has_output(1)
                      ? context.output(1)
                      : context.scratch_tensor(DataType::kFloat32, {batch, heads, key_size, value_size});
  context.has_input(kPastState) ? store(context.input(kPastState), states) : fill(states);
  float* const all_states = states.mutable_values<float>().data();
  float* const trajectory = context.has_output(2) ? context.output(2).mutable_values<float>().data() : nullptr;
  fill(context.output());
  const std::span<float> y = context.output().mutable_values<float>();
  const float* const decay = floats_of(context, kDecay);
  const float* const rates = floats_of(context, kRate);
  const bool decay_per_head = decay && context.input(kDecay).dim(2) == heads;
  const WorkerScratch<float> updates(context, value_size);
  for_each_item(context, batch * heads, length * state_size, [&](int64_t item, int worker) {
    const std::span state(all_states + item * state_size, state_size);
    const auto state_row = [&](int64_t k) { return state.subspan(k * value_size, value_size); };
    const std::span<float> update = updates[worker];
    for (int64_t token = item / heads * length; token < (item / heads + 1) * length; ++token) {
      const int64_t row = token * heads + item % heads;
      const float* const key = floats_of(context, kKeys) + row / (heads / settings.key_heads) * key_size;
      std::copy_n(floats_of(context, kValues) + row * value_size, value_size, update.begin());
      float factor = decay_per_head ? std::exp(decay[row]) : 1;
      for (int64_t k = 0; k < key_size; ++k) {
        if (decay && !decay_per_head) factor = std::exp(decay[row * key_size + k]);
        if (decay) scale_in_place(state_row(k), factor);
        if (rates) add_multiple(state_row(k).data(), -key[k], update);
      }
      if (rates) scale_in_place(update, rates[context.input(kRate).dim(2) == 1 ? token : row]);
      for (int64_t k = 0; k < key_size; ++k) add_multiple(update.data(), key[k], state_row(k));
      for (int64_t head = row * readers; head < (row + 1) * readers; ++head) {
        const float* const query =
            floats_of(context, kQueries) + head / (settings.output_heads() / settings.query_heads) * key_size;
        for (int64_t k = 0; k < key_size; ++k)
          add_multiple(state_row(k).data(), scale * query[k], y.subspan(head * value_size, value_size));
      }
      if (trajectory) std::ranges::copy(state, trajectory + row * state_size);
    }
  });
}

}  // namespace

void add_token_mixing_ops(Registry& registry) {
  registry.add({.name = "CausalConvWithState",
                .inputs = {2, 4},
                .outputs = {1, 2},
                .attributes = typed<CausalConvAttributes>,
                .shape_rule = causal_conv_rule,
                .kernel = causal_conv_kernel,
                .traits = kWidens});
  registry.add({.name = "LinearAttention",
                .inputs = {3, 6},
                .outputs = {1, 3},
                .attributes = typed<LinearAttentionAttributes>,
                .shape_rule = linear_attention_rule,
                .kernel = linear_attention_kernel,
                .traits = kWidens});
  registry.add({.name = "RotaryEmbedding",
                .inputs = {3, 4},
                .attributes = typed<RotaryEmbeddingAttributes>,
                .shape_rule = rotary_rule,
                .kernel = rotary_kernel,
                .traits = kWidens | kSmooth});
}

}  // namespace ferrule
