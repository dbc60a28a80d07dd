// Quantized operators. Most are their real counterparts between DequantizeLinear and QuantizeLinear.
#include <algorithm>

#include "core/function_ref.h"
#include "core/integer_math.h"
#include "ops/contrib/families.h"
#include "ops/input_checks.h"
#include "ops/integer_sums.h"

namespace ferrule {
namespace {

// The input at `first`, which its scale and its zero point follow.
Edge* dequantized(const GraphBuilder& build, const Node& node, size_t first) {
  return build.op("DequantizeLinear",
                  {required_input(node, first), required_input(node, first + 1), node.input(first + 2)});
}

// With the input at `scale` and the zero point after it. Without one, the result has the type of the input at `like`.
Edge* quantized(const GraphBuilder& build, const Node& node, Edge* x, size_t scale, size_t like = 0) {
  Edge* zero = node.input(scale + 1) ? node.input(scale + 1) : build.scalar(node.input(like)->info.type, 0);
  return build.op("QuantizeLinear", {x, required_input(node, scale), zero});
}

std::string_view real_operator(const Node& node) {
  return std::string_view(node.op_type).substr(std::size("QLinear") - 1);
}

std::vector<Edge*> expand_unary(const GraphBuilder& build, const Node& node) {
  return {quantized(build, node, build.op(real_operator(node), {dequantized(build, node, 0)}, node.attributes), 3)};
}

std::vector<Edge*> expand_binary(const GraphBuilder& build, const Node& node) {
  return {quantized(build, node,
                    build.op(real_operator(node), {dequantized(build, node, 0), dequantized(build, node, 3)}), 6)};
}

// Where strides leave pixels over, ONNX Runtime's SAME padding is negative, and so skips some at the start.
Edge* without_skipped_pixels(const GraphBuilder& build, Edge* x, const Attributes& attributes) {
  const std::string_view mode = attributes.text("auto_pad", "");
  const std::span<const int64_t> kernel = attributes.integers("kernel_shape");
  const std::span<const int64_t> strides = attributes.integers("strides");
  for (size_t i = 0; mode.starts_with("SAME") && i < std::min(kernel.size(), strides.size()); ++i) {
    if (kernel[i] < 1 || strides[i] <= kernel[i]) continue;
    Edge* const axis = build.ints({static_cast<int64_t>(i) + 2});
    Edge* const last = build.op("Sub", {build.op("Gather", {build.op("Shape", {x}), axis}), build.ints({1})});
    Edge* const over = build.op("Sub", {build.op("Mod", {last, build.ints({strides[i]})}),
                                        build.ints({kernel[i] - (mode == "SAME_UPPER" ? 1 : 0)})});
    Edge* const start = build.op("Div", {build.op("Max", {over, build.ints({0})}), build.ints({2})});
    x = build.op("Slice", {x, start, build.ints({INT64_MAX}), axis});
  }
  return x;
}

// Unlike AveragePool, this counts the part of a window that `ceil_mode` lets hang over the padding. So that becomes
// padding too, though never a whole window of it.
Attributes with_overhang_as_padding(Attributes attributes) {
  const std::string_view mode = attributes.text("auto_pad", "");
  if (!attributes.flag("ceil_mode") || !attributes.flag("count_include_pad") || mode.starts_with("SAME"))
    return attributes;
  const Shape kernel(attributes.integers("kernel_shape"));
  const Shape strides(attributes.integers("strides"));
  Shape pads =
      mode == "VALID" || !attributes.has("pads") ? Shape(2 * kernel.size()) : Shape(attributes.integers("pads"));
  if (strides.size() != kernel.size() || pads.size() != 2 * kernel.size()) return attributes;
  for (size_t i = 0; i < kernel.size(); ++i) {
    int64_t& end = pads[kernel.size() + i];
    if (end >= 0 && end < kernel[i] && strides[i] > 0) end += std::min(strides[i], kernel[i] - end) - 1;
  }
  attributes.set({"pads", pads});
  return without(std::move(attributes), {"auto_pad", "ceil_mode"});
}

// Applies a layer to an image whose channels are last, and which has the rank of the node's first input.
Edge* with_channels_first(const GraphBuilder& build, const Node& node, Edge* x, FunctionRef<Edge*(Edge*)> layer) {
  Axes to_first = natural_order(std::max(required_rank(node.input(0), "the input"), 2));
  Axes to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  return build.op("Transpose", {layer(build.op("Transpose", {x}, {{"perm", to_first}}))}, {{"perm", to_last}});
}

std::vector<Edge*> expand_pool(const GraphBuilder& build, const Node& node) {
  const auto pool = [&](Edge* x) {
    return build.op(real_operator(node), {without_skipped_pixels(build, x, node.attributes)},
                    with_overhang_as_padding(without(node.attributes, {"channels_last"})));
  };
  Edge* const x = dequantized(build, node, 0);
  return {quantized(build, node,
                    node.attributes.flag("channels_last") ? with_channels_first(build, node, x, pool) : pool(x), 3)};
}

std::vector<Edge*> expand_softmax(const GraphBuilder& build, const Node& node) {
  constexpr int64_t kFirstOpsetOfOneAxis = 13;
  Edge* x = dequantized(build, node, 0);
  const Attributes axis{{"axis", node.attributes.integer("axis", -1)}};
  if (node.attributes.integer("opset") >= kFirstOpsetOfOneAxis)
    return {quantized(build, node, build.op("Softmax", {x}, axis), 3)};
  Edge* rows = build.op("Softmax", {build.op("Flatten", {x}, axis)});
  return {quantized(build, node, build.reshape_like(rows, x), 3)};
}

std::vector<Edge*> expand_concat(const GraphBuilder& build, const Node& node) {
  std::vector<Edge*> parts;
  for (size_t first = 2; first < node.inputs().size(); first += 3) parts.push_back(dequantized(build, node, first));
  return {quantized(build, node, build.op("Concat", std::move(parts), node.attributes), 0, 2)};
}

std::vector<Edge*> expand_where(const GraphBuilder& build, const Node& node) {
  return {quantized(
      build, node, build.op("Where", {node.input(0), dequantized(build, node, 1), dequantized(build, node, 4)}), 7, 1)};
}

Edge* scaled_sums(const GraphBuilder& build, Edge* sums, Edge* a_scale, Edge* b_scale) {
  return build.op("Mul", {build.cast(sums, DataType::kFloat32), build.op("Mul", {a_scale, b_scale})});
}

std::vector<Edge*> expand_gemm(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kC, kYScale };
  const auto operand = [&](Input input, std::string_view transposed) {
    return node.attributes.flag(transposed) ? build.op("Transpose", {node.input(input)}, {{"perm", Shape{1, 0}}})
                                            : node.input(input);
  };
  Edge* sums =
      build.op("MatMulInteger", {operand(kA, "transA"), operand(kB, "transB"), node.input(kAZero), node.input(kBZero)});
  Edge* a_scale =
      build.op("Mul", {build.scalar(DataType::kFloat32, node.attributes.real("alpha", 1)), node.input(kAScale)});
  const auto scaled = [&](Edge* integers) { return scaled_sums(build, integers, a_scale, node.input(kBScale)); };
  const Dim depth = node.input(kB)->info.dim(node.attributes.flag("transB") ? 1 : 0);
  Edge* const bias = node.input(kC);
  Edge* y = !bias || (depth.is_constant() && can_add_to_integer_sums(*bias, depth.value()))
                ? scaled(add_optional(build, sums, bias))
                : build.op("Add", {scaled(sums), scaled(bias)});
  return {node.input(kYScale) ? quantized(build, node, y, kYScale) : y};
}

std::vector<Edge*> expand_matmul_to_float(const GraphBuilder& build, const Node& node) {
  Edge* sums = build.op("MatMulInteger", {node.input(0), node.input(1), node.input(4), node.input(5)});
  return {add_optional(build, scaled_sums(build, sums, node.input(2), node.input(3)), node.input(6))};
}

std::vector<Edge*> expand_dynamic_matmul(const GraphBuilder& build, const Node& node) {
  const std::vector<Edge*> a = build.node({.op_type = "DynamicQuantizeLinear"}, {node.input(0)}, 3);
  Edge* sums = build.op("MatMulInteger", {a[0], node.input(1), a[2], node.input(3)});
  return {add_optional(build, scaled_sums(build, sums, a[1], node.input(2)), node.input(4))};
}

std::vector<Edge*> expand_max_pool(const GraphBuilder& build, const Node& node) {
  return {with_channels_first(build, node, node.input(0),
                              [&](Edge* x) { return build.op("MaxPool", {x}, node.attributes); })};
}

std::vector<Edge*> expand_conv(const GraphBuilder& build, const Node& node) {
  const auto convolve = [&](Edge* x) {
    std::vector<Edge*> inputs = node.inputs();
    inputs[0] = x;
    return build.op("QLinearConv", inputs, without(node.attributes, {"channels_last"}));
  };
  return {node.attributes.flag("channels_last") ? with_channels_first(build, node, node.input(0), convolve)
                                                : convolve(node.input(0))};
}

// The activations stay floats, which is more exact than the operator asks for.
std::vector<Edge*> expand_lstm(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kInputWeights = 1, kStateWeights, kInputScale = 8, kStateScale = 10 };
  const auto weights = [&](Input quants, Input scale) {
    const int64_t directions = node.attributes.text("direction", "") == "bidirectional" ? 2 : 1;
    const auto for_each_gate = [&](size_t index) {
      return build.op("Reshape", {as_type(build, required_input(node, index), DataType::kFloat32),
                                  build.ints({directions, 1, -1})});
    };
    Edge* const centered =
        build.op("Sub", {build.cast(node.input(quants), DataType::kFloat32), for_each_gate(scale + 1)});
    return build.op("Transpose", {build.op("Mul", {centered, for_each_gate(scale)})}, {{"perm", Shape{0, 2, 1}}});
  };
  std::vector<Edge*> inputs = node.inputs();
  inputs.resize(kInputScale);
  inputs[kInputWeights] = weights(kInputWeights, kInputScale);
  inputs[kStateWeights] = weights(kStateWeights, kStateScale);
  return build.node({.op_type = "LSTM", .attributes = node.attributes}, inputs, 3);
}

// The two levels that each byte of bitsandbytes' weights stands for, the first in its high bits.
Tensor pairs_of_levels(int64_t quant_type) {
  static constexpr std::array kFloat4{0.0F, 1.0F / 192, 2.0F / 3, 1.0F, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F};
  // The quantiles of a normal distribution, from the paper on QLoRA.
  static constexpr std::array kNormalFloat4{
      -1.0F,       -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
      0.07958030F, 0.16093020F,  0.24611230F,  0.33791524F,  0.44070983F,  0.56261700F,  0.72295684F,  1.0F};
  check(quant_type == 0 || quant_type == 1, "attribute 'quant_type' must be 0 or 1, not {}", quant_type);
  Tensor pairs = Tensor::empty(DataType::kFloat32, {256, 2});
  for (int i = 0; i < pairs.size(); ++i) {
    const int code = i % 2 == 0 ? i / 2 >> 4 : i / 2 & 15;
    pairs.mutable_values<float>()[i] =
        quant_type == 1 ? kNormalFloat4.at(code) : kFloat4.at(code % 8) * (code < 8 ? 1.0F : -1.0F);
  }
  return pairs;
}

// The attribute 'training_mode' says only which tensors a gradient would need.
std::vector<Edge*> expand_bitsandbytes_matmul(const GraphBuilder& build, const Node& node) {
  const int64_t depth = count_attribute(node.attributes, "K");
  const int64_t cols = count_attribute(node.attributes, "N");
  const int64_t block = count_attribute(node.attributes, "block_size");
  const int64_t count = depth * cols;
  Edge* const table =
      as_type(build, build.constant(pairs_of_levels(node.attributes.integer("quant_type"))), node.input(0)->info.type);
  Edge* levels = build.reshape(build.op("Gather", {table, node.input(1)}), {round_up(count, 2)});
  if (count % block != 0)
    levels = build.op("Pad", {levels, build.ints({0, round_up(count, block) - round_up(count, 2)})});
  Edge* weights = build.reshape(
      build.op("Mul", {build.reshape(levels, {-1, block}), build.reshape(node.input(2), {ceil_div(count, block), 1})}),
      {-1});
  if (count % block != 0) weights = build.op("Slice", {weights, build.ints({0}), build.ints({count})});
  weights = build.reshape(weights, {cols, depth});
  return {build.op("MatMul",
                   {node.input(0), node.attributes.flag("transB", true) ? build.op("Transpose", {weights}) : weights})};
}

}  // namespace

void add_contrib_quantized_ops(Registry& registry) {
  add_expansion(registry, "DequantizeLinear", {2, 3}, expand_to_standard, "axis");
  add_expansion(registry, "QuantizeLinear", {2, 3}, expand_to_standard, "axis");
  add_expansion(registry, "DynamicQuantizeLSTM", {3, 12}, expand_lstm,
                "activation_alpha activation_beta activations clip direction hidden_size input_forget", {0, 3});
  add_expansion(registry, "MatMulBnb4", 3, expand_bitsandbytes_matmul,
                "K N block_size quant_type training_mode transB");
  add_expansion(registry, "NhwcMaxPool", 1, expand_max_pool, "auto_pad ceil_mode dilations kernel_shape pads strides");
  add_expansion(registry, "QLinearConv", {8, 9}, expand_conv,
                "auto_pad channels_last dilations group kernel_shape pads strides");
  add_expansion(registry, "DynamicQuantizeMatMul", {3, 5}, expand_dynamic_matmul);
  add_expansion(registry, "MatMulIntegerToFloat", {4, 7}, expand_matmul_to_float);
  add_expansion(registry, "QGemm", {6, 9}, expand_gemm, "alpha transA transB");
  add_expansion(registry, "QLinearAdd", {2, 8}, expand_binary);
  add_expansion(registry, "QLinearAveragePool", {2, 5}, expand_pool,
                "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides");
  add_expansion(registry, "QLinearConcat", {4, Arity::kAny}, expand_concat, "axis");
  add_expansion(registry, "QLinearGlobalAveragePool", 5, expand_pool, "channels_last");
  add_expansion(registry, "QLinearLeakyRelu", {2, 5}, expand_unary, "alpha");
  add_expansion(registry, "QLinearMul", {2, 8}, expand_binary);
  add_expansion(registry, "QLinearSigmoid", {2, 5}, expand_unary);
  add_expansion(registry, "QLinearSoftmax", {2, 5}, expand_softmax, "axis opset");
  add_expansion(registry, "QLinearWhere", 9, expand_where);
}

}  // namespace ferrule
