// The layers that stand in for softmax attention in hybrid language models.
#include "ops/standard/token_mixing.h"

#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensors convolve_after_state(const Call& call) {
  const auto settings = call.attributes().as<CausalConvAttributes>();
  const Tensor& x = call.x();
  const int64_t kept = (call.x(1).dim(2) - 1) * settings.dilation;
  const Tensor signal =
      concat({call.has(3) ? call.x(3) : filled(x.type(), {x.dim(0), x.dim(1), kept}, 0, x.device()), x}, 2);
  const Tensor y =
      op("Conv", {signal, call.x(1), call.x(2)}, {{"group", x.dim(1)}, {"dilations", Shape{settings.dilation}}});
  return {settings.has_swish() ? op("Swish", {y}) : y, slice(signal, 2, x.dim(2), INT64_MAX)};
}

Tensors attend_token_by_token(const Call& call) {
  using enum LinearAttentionAttributes::Input;
  const auto settings = call.attributes().as<LinearAttentionAttributes>();
  const int64_t batch = call.x().dim(0);
  const int64_t length = call.x().dim(1);
  check(length > 0, "LinearAttention needs at least one token to be trained");
  const int64_t heads = settings.value_heads();
  const int64_t key_size = call.x(kKeys).dim(2) / settings.key_heads;
  // For each token, a matrix for each head of the state. Those of the input may be fewer, and are then shared.
  const auto by_token = [&](size_t input, int64_t own_heads, int64_t rows, int64_t columns) {
    if (!call.has(input)) return Tensors();
    const Tensor own =
        with_shape(cast(call.x(input), DataType::kFloat32), {batch, length, own_heads, 1, rows * columns});
    return unbind(with_shape(expand(own, {batch, length, own_heads, heads / own_heads, rows * columns}),
                             {batch, length, heads, rows, columns}),
                  1);
  };
  const auto width = [&](size_t input) { return call.has(input) ? call.x(input).dim(2) : 0; };
  const int64_t value_size = width(kValues) / heads;
  const Tensors queries = by_token(kQueries, settings.key_heads, settings.output_heads() / heads, key_size);
  const Tensors keys = by_token(kKeys, settings.key_heads, 1, key_size);
  const Tensors values = by_token(kValues, heads, 1, value_size);
  const Tensors decays = by_token(kDecay, heads, width(kDecay) / heads, 1);
  const Tensors rates = by_token(kRate, width(kRate), 1, 1);

  Tensor state = call.has(kPastState)
                     ? cast(call.x(kPastState), DataType::kFloat32)
                     : filled(DataType::kFloat32, {batch, heads, key_size, value_size}, 0, call.x().device());
  Tensors answers;
  Tensors states;
  for (int64_t token = 0; token < length; ++token) {
    if (!decays.empty()) state = state * exp(decays[token]);
    const Tensor update = rates.empty() ? values[token] : rates[token] * (values[token] - matmul(keys[token], state));
    state = state + transpose(keys[token]) * update;
    answers.push_back(matmul(queries[token], state));
    states.push_back(state);
  }
  const DataType state_type = call.x(call.has(kPastState) ? kPastState : kQueries).type();
  return {cast(flatten(stack(answers, 1), 2) * settings.scale_for(key_size), call.x().type()), cast(state, state_type),
          call.num_outputs > 2 ? cast(stack(states, 1), state_type) : Tensor()};
}

}  // namespace

void add_token_mixing_gradients(Gradients& table) {
  table["CausalConvWithState"] = {.parts = convolve_after_state, .most_outputs = 2};
  table["LinearAttention"] = {.parts = attend_token_by_token, .most_outputs = 3};
}

}  // namespace ferrule::train
