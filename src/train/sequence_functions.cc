// Recurrent layers and attention.
#include <cmath>

#include "core/data_type.h"
#include "ferrule/nn_functions.h"
#include "train/formulas.h"

namespace ferrule::nn {

using namespace train;

namespace {

struct Cell {
  std::string_view op_type;
  size_t states;
  Axes gate_order;  // Where PyTorch has each of ONNX's gates.
};

// One kind of weight of a layer, as ONNX has it: its directions stacked, and its gates in another order.
Tensor stacked(const Cell& cell, std::span<const Tensor> weights, size_t per_direction, size_t kind) {
  Tensors directions;
  for (size_t i = kind; i < weights.size(); i += per_direction) {
    const int64_t count = std::ssize(cell.gate_order);
    check(weights[i].dim(0) > 0 && weights[i].dim(0) % count == 0, "a weight of shape {} cannot be cut into {} gates",
          weights[i].shape(), count);
    const Tensors gates = chunk(weights[i], count);
    Tensors ordered;
    for (const int64_t gate : cell.gate_order) ordered.push_back(gates[gate]);
    directions.push_back(expand_dims(concat(ordered), 0));
  }
  return directions.size() == 1 ? directions[0] : concat(directions);
}

Tensors recur(const Cell& cell, const Tensor& x, const Tensors& state, const Tensors& weights,
              const RecurrentOptions& options, bool training) {
  const int64_t directions = options.bidirectional ? 2 : 1;
  const size_t per_direction = options.bias ? 4 : 2;
  const size_t per_layer = per_direction * directions;
  check(options.num_layers > 0 && weights.size() == per_layer * options.num_layers,
        "{} layers need {} weights each, but {} are given", options.num_layers, per_layer, weights.size());
  check(x.rank() == 3 && x.dim(2) == weights[0].dim(1), "the input is {}, but needs three axes with {} features last",
        x.shape(), weights[0].dim(1));
  check(state.empty() || state.size() == cell.states, "the state has {} tensors, but needs {}", state.size(),
        cell.states);
  Tensor sequence = options.batch_first ? transpose(x, 0, 1) : x;
  const int64_t hidden = weights[1].dim(1);
  const Shape state_shape{options.num_layers * directions, sequence.dim(1), hidden};
  for (const Tensor& part : state)
    check(part.shape() == state_shape, "the state is {}, but must be {}", part.shape(), state_shape);

  Operation operation{
      .op_type = std::string(cell.op_type),
      .attributes = {{"hidden_size", hidden}, {"direction", options.bidirectional ? "bidirectional" : "forward"}}};
  if (operation.is("GRU")) operation.attributes.set({"linear_before_reset", 1});
  std::vector<Tensors> last(cell.states);
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const auto own = [&](size_t kind) {
      return stacked(cell, std::span(weights).subspan(layer * per_layer, per_layer), per_direction, kind);
    };
    Tensors inputs{layer == 0 ? sequence : dropout(sequence, options.dropout, training),
                   own(0),
                   own(1),
                   options.bias ? concat({own(2), own(3)}, 1) : Tensor(),
                   {}};
    for (const Tensor& part : state) inputs.push_back(slice(part, 0, layer * directions, (layer + 1) * directions));
    const Tensors outputs = run(operation, inputs, 1 + cell.states);
    sequence = flatten(transpose(outputs[0], 1, 2), 2);
    for (size_t k = 0; k < cell.states; ++k) last[k].push_back(outputs[1 + k]);
  }
  Tensors results{options.batch_first ? transpose(sequence, 0, 1) : sequence};
  for (const Tensors& layers : last) results.push_back(layers.size() == 1 ? layers[0] : concat(layers));
  return results;
}

Tensor masked(const Tensor& scores, const Tensor& mask) {
  check(mask.type() == DataType::kBool || is_float(mask.type()), "a mask must hold bool or floats, and not {}",
        mask.type());
  return mask.type() == DataType::kBool ? where(mask, -HUGE_VAL, scores) : scores + mask;
}

Tensor with_masks(Tensor scores, const AttentionMasks& masks) {
  const auto [batch, heads, queries, keys] = std::tuple(scores.dim(0), scores.dim(1), scores.dim(2), scores.dim(3));
  if (is_defined(masks.key_padding_mask)) {
    check(masks.key_padding_mask.shape() == Shape{batch, keys}, "key_padding_mask is {}, but must be [{},{}]",
          masks.key_padding_mask.shape(), batch, keys);
    scores = masked(scores, reshape(masks.key_padding_mask, {batch, 1, 1, keys}));
  }
  if (const Tensor& mask = masks.attn_mask; is_defined(mask)) {
    const Shape for_each_head{batch * heads, queries, keys};
    check(mask.rank() != 3 || mask.shape() == for_each_head, "attn_mask is {}, but with three axes must be {}",
          mask.shape(), for_each_head);
    scores = masked(scores, mask.rank() == 3 ? reshape(mask, scores.shape()) : mask);
  }
  if (!masks.is_causal) return scores;
  return masked(scores,
                op("Trilu", {filled(DataType::kBool, {queries, keys}, 1, Device()), Tensor::scalar<int64_t>(1)}));
}

}  // namespace

Tensors lstm(const Tensor& x, const Tensors& state, const Tensors& weights, const RecurrentOptions& options,
             bool training) {
  return recur({"LSTM", 2, {0, 3, 1, 2}}, x, state, weights, options, training);
}

Tensors gru(const Tensor& x, const Tensors& state, const Tensors& weights, const RecurrentOptions& options,
            bool training) {
  return recur({"GRU", 1, {1, 0, 2}}, x, state, weights, options, training);
}

Tensors multi_head_attention(const Tensors& inputs, const Tensors& weights, int64_t num_heads,
                             const AttentionMasks& masks, const AttentionOptions& options, bool training) {
  check(inputs.size() == 3 && weights.size() == 4, "attention needs three inputs and four weights");
  const int64_t width = weights[0].dim(1);
  check(width > 0 && num_heads > 0 && width % num_heads == 0, "{} features cannot be shared among {} heads", width,
        num_heads);
  for (const Tensor& joined : std::span(weights).first(2)) {
    check(!is_defined(joined) || joined.dim(0) == 3 * width, "the three projections of {} features cannot be {}", width,
          joined.shape());
  }
  const Tensors projections = chunk(weights[0], 3);
  const Tensors biases = is_defined(weights[1]) ? chunk(weights[1], 3) : Tensors(3);
  const auto heads_of = [&](size_t i) {
    check(inputs[i].rank() == 3, "attention needs inputs of three axes, but one is {}", inputs[i].shape());
    const Tensor apart = reshape(linear(inputs[i], projections[i], biases[i]),
                                 {inputs[i].dim(0), inputs[i].dim(1), num_heads, width / num_heads});
    return permute(apart, options.batch_first ? Axes{0, 2, 1, 3} : Axes{1, 2, 0, 3});
  };
  const Tensor queries = heads_of(0);
  const Tensor scores = matmul(queries / std::sqrt(queries.dim(3)), transpose(heads_of(1)));
  const Tensor attention = dropout(softmax(with_masks(scores, masks)), options.dropout, training);
  const Tensor mixed =
      permute(matmul(attention, heads_of(2)), options.batch_first ? Axes{0, 2, 1, 3} : Axes{2, 0, 1, 3});
  return {linear(flatten(mixed, 2), weights[2], weights[3]), attention};
}

}  // namespace ferrule::nn
