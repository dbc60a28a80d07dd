// Has 8-bit operators run on the float kernels, with the same results: a float holds every integer up to 2^24.
#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

constexpr DataType kFloat = DataType::kFloat32;

bool is_bytes(const Edge* edge) { return edge->info.type == DataType::kUInt8 || edge->info.type == DataType::kInt8; }

bool has_size(const Edge* edge, int64_t count) {
  return edge == nullptr || (edge->info.shape && edge->info.shape->size() <= 1 && product(*edge->info.shape) == count);
}

// The inputs of a quantized product. All but the first two may be null.
struct Product {
  Edge* x;
  Edge* weights;
  Edge* x_zero;
  Edge* weights_zero;
  Edge* bias = nullptr;
  bool is_conv = false;
};

class Widening {
 public:
  Widening(const GraphBuilder& build, const Node& node) : build_(build), node_(node) {}

  Edge* quantize() const {
    if (!is_float32(node_.input(0)) || !is_bytes(node_.output()) || !is_per_tensor()) return nullptr;
    if (node_.attributes.data_type("precision", kFloat) != kFloat) return nullptr;
    return to_levels(build_.op("Div", {node_.input(0), as_floats(node_.input(1), {})}), node_.input(2));
  }

  Edge* dequantize() const {
    // Constant ones are folded, or else too large to be.
    if (!is_bytes(node_.input(0)) || node_.input(0)->constant() || !is_float32(node_.output()) || !is_per_tensor())
      return nullptr;
    return build_.op("Mul", {centered(node_.input(0), node_.input(2), {}), as_floats(node_.input(1), {})});
  }

  Edge* max_pool() const {
    if (!is_bytes(node_.input(0))) return nullptr;
    const DataType type = node_.input(0)->info.type;
    // A window that holds only padding gives the type's lowest value.
    return saturated(build_.op("MaxPool", {build_.cast(node_.input(0), kFloat)}, node_.attributes), type);
  }

  Edge* integer_product(bool is_conv) const {
    Edge* const result = sums({node_.input(0), node_.input(1), node_.input(2), node_.input(3), nullptr, is_conv});
    return result ? build_.cast(result, DataType::kInt32) : nullptr;
  }

  Edge* linear_product(bool is_conv) const {
    const Product operands{node_.input(0), node_.input(3), node_.input(2), node_.input(5), node_.input(8), is_conv};
    Edge* const weights_scale = node_.input(4);
    if (!is_bytes(node_.output()) || !is_float32(node_.input(1)) || !is_float32(weights_scale) ||
        !is_float32(node_.input(6)) || !has_size(node_.input(1), 1) || !is_per_channel(weights_scale, operands)) {
      return nullptr;
    }
    Edge* const result = sums(operands);
    if (result == nullptr) return nullptr;
    Edge* const both =
        build_.op("Mul", {as_floats(node_.input(1), {}), as_floats(weights_scale, along_channels(operands, 1))});
    Edge* const factor = build_.op("Div", {both, as_floats(node_.input(6), {})});
    // Rounding changes no sum. It keeps the factor from being moved into the product, where it would round each term.
    return to_levels(build_.op("Mul", {build_.op("Round", {result}), factor}), node_.input(7));
  }

 private:
  bool is_per_tensor() const {
    return is_float32(node_.input(1)) && has_size(node_.input(1), 1) && has_size(node_.input(2), 1);
  }

  static bool is_per_channel(const Edge* parameter, const Product& operands) {
    const Dim channels = operands.weights->info.dim(operands.is_conv ? 0 : 1);
    return has_size(parameter, 1) || (channels.is_constant() && has_size(parameter, channels.value()));
  }

  // The shape in which a vector runs along the output channels, which are axis `axis` of a convolution's operand.
  static Shape along_channels(const Product& operands, size_t axis) {
    Shape shape(operands.is_conv ? operands.weights->info.shape->size() - axis : 1, 1);
    shape[0] = -1;
    return shape;
  }

  static bool sums_are_exact(const Product& operands) {
    const Tensor weights = converted(operands.weights->constant()->load(), DataType::kInt16);
    const Shape zeros = operands.weights_zero ? to_ints(*operands.weights_zero->value()) : Shape{0};
    const int64_t channels = weights.dim(operands.is_conv ? 0 : 1);
    const int64_t run = operands.is_conv ? weights.size() / channels : 1;
    std::vector<int64_t> magnitudes(channels);
    const std::span<const int16_t> values = weights.values<int16_t>();
    for (const int16_t* next = values.data(); next != values.data() + values.size();) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t zero = zeros[zeros.size() == 1 ? 0 : channel];
        for (int64_t i = 0; i < run; ++i) magnitudes[channel] += std::abs(*next++ - zero);
      }
    }
    int64_t largest_bias = 0;
    if (operands.bias) {
      for (const int64_t bias : to_ints(*operands.bias->value())) largest_bias = std::max(largest_bias, std::abs(bias));
    }
    return std::ranges::max(magnitudes) * UINT8_MAX + largest_bias <= int64_t{1} << 24;
  }

  Edge* sums(const Product& operands) const {
    const ConstantPtr& weights = operands.weights->constant();
    const auto is_known = [](const Edge* edge) { return edge == nullptr || edge->value(); };
    if (!weights || weights->byte_size() == 0 || !is_bytes(operands.x) || !is_bytes(operands.weights)) return nullptr;
    if (operands.is_conv ? weights->shape().size() < 3 : weights->shape().size() != 2) return nullptr;
    if (!has_size(operands.x_zero, 1) || !is_per_channel(operands.weights_zero, operands)) return nullptr;
    if (!is_known(operands.weights_zero) || !is_known(operands.bias) || !sums_are_exact(operands)) return nullptr;
    std::vector<Edge*> inputs{centered(operands.x, operands.x_zero, {}),
                              centered(operands.weights, operands.weights_zero, along_channels(operands, 0))};
    if (operands.bias) inputs.push_back(build_.cast(operands.bias, kFloat));
    return build_.node(
        {.op_type = operands.is_conv ? "Conv" : "MatMul", .attributes = node_.attributes, .sums_integers = true},
        std::move(inputs), 1)[0];
  }

  Edge* as_floats(Edge* parameter, const Shape& shape) const {
    return build_.op("Reshape", {build_.cast(parameter, kFloat), build_.ints(shape)});
  }

  Edge* centered(Edge* levels, Edge* zero, const Shape& zero_shape) const {
    Edge* const floats = build_.cast(levels, kFloat);
    return zero ? build_.op("Sub", {floats, as_floats(zero, zero_shape)}) : floats;
  }

  Edge* saturated(Edge* whole_numbers, DataType type) const {
    const double low = type == DataType::kInt8 ? INT8_MIN : 0;
    return build_.cast(
        build_.op("Clip", {whole_numbers, build_.scalar(kFloat, low), build_.scalar(kFloat, low + UINT8_MAX)}), type);
  }

  Edge* to_levels(Edge* quotients, Edge* zero) const {
    Edge* const rounded = build_.op("Round", {quotients});
    return saturated(zero ? build_.op("Add", {rounded, as_floats(zero, {})}) : rounded, node_.output()->info.type);
  }

  const GraphBuilder& build_;
  const Node& node_;
};

// Exports turn the integer sums straight back into floats.
Edge* sums_before_cast(const Node& node) {
  const Node* const to_integers = is_float32(node.output()) ? made_by(node.input(0), "Cast") : nullptr;
  if (!to_integers || node.input(0)->info.type != DataType::kInt32) return nullptr;
  const Node* const source = to_integers->input(0)->producer();
  return source && source->sums_integers ? to_integers->input(0) : nullptr;
}

}  // namespace

Edge* widen_quantized(const GraphBuilder& build, const Node& node) {
  const Widening widening(build, node);
  if (node.is("QuantizeLinear")) return widening.quantize();
  if (node.is("DequantizeLinear")) return widening.dequantize();
  if (node.is("MaxPool")) return widening.max_pool();
  if (node.is("ConvInteger") || node.is("MatMulInteger")) return widening.integer_product(node.is("ConvInteger"));
  if (node.is("QLinearConv") || node.is("QLinearMatMul")) return widening.linear_product(node.is("QLinearConv"));
  return node.is("Cast") ? sums_before_cast(node) : nullptr;
}

}  // namespace ferrule
