// Quantized operators. Most are their real counterparts between DequantizeLinear and QuantizeLinear.
#include <algorithm>

#include "ops/contrib/families.h"
#include "ops/input_checks.h"
#include "ops/integer_sums.h"

namespace ferrule {
namespace {

Edge* required_input(const Node& node, size_t index) {
  if (node.input(index) == nullptr) fail(ErrorCode::kInvalidModel, "input {} is missing", index);
  return node.input(index);
}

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

std::vector<Edge*> expand_pool(const GraphBuilder& build, const Node& node) {
  const bool channels_last = node.attributes.flag("channels_last");
  Axes to_first = natural_order(channels_last ? std::max(required_rank(node.input(0), "the input"), 2) : 2);
  Axes to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  const auto permuted = [&](Edge* x, const Axes& order) {
    return channels_last ? build.op("Transpose", {x}, {{"perm", order}}) : x;
  };
  Edge* x = without_skipped_pixels(build, permuted(dequantized(build, node, 0), to_first), node.attributes);
  Edge* y = build.op(real_operator(node), {x}, with_overhang_as_padding(without(node.attributes, {"channels_last"})));
  return {quantized(build, node, permuted(y, to_last), 3)};
}

std::vector<Edge*> expand_softmax(const GraphBuilder& build, const Node& node) {
  constexpr int64_t kFirstOpsetOfOneAxis = 13;
  Edge* x = dequantized(build, node, 0);
  const Attributes axis{{"axis", node.attributes.integer("axis", -1)}};
  if (node.attributes.integer("opset") >= kFirstOpsetOfOneAxis)
    return {quantized(build, node, build.op("Softmax", {x}, axis), 3)};
  Edge* rows = build.op("Softmax", {build.op("Flatten", {x}, axis)});
  return {quantized(build, node, build.op("Reshape", {rows, build.op("Shape", {x})}, {{"allowzero", 1}}), 3)};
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

std::vector<Edge*> expand_to_standard(const GraphBuilder& build, const Node& node) {
  return {build.op(node.op_type, node.inputs(), node.attributes)};
}

}  // namespace

void add_contrib_quantized_ops(Registry& registry) {
  const auto add = [&](std::string_view name, Arity inputs, decltype(OpDef::expand) expand,
                       std::string_view attributes = {}) {
    registry.add(
        {.domain = kMicrosoftDomain, .name = name, .inputs = inputs, .attributes = attributes, .expand = expand});
  };
  add("DequantizeLinear", {2, 3}, expand_to_standard, "axis");
  add("QuantizeLinear", {2, 3}, expand_to_standard, "axis");
  add("DynamicQuantizeMatMul", {3, 5}, expand_dynamic_matmul);
  add("MatMulIntegerToFloat", {4, 7}, expand_matmul_to_float);
  add("QGemm", {6, 9}, expand_gemm, "alpha transA transB");
  add("QLinearAdd", {2, 8}, expand_binary);
  add("QLinearAveragePool", {2, 5}, expand_pool,
      "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides");
  add("QLinearConcat", {4, Arity::kAny}, expand_concat, "axis");
  add("QLinearGlobalAveragePool", 5, expand_pool, "channels_last");
  add("QLinearLeakyRelu", {2, 5}, expand_unary, "alpha");
  add("QLinearMul", {2, 8}, expand_binary);
  add("QLinearSigmoid", {2, 5}, expand_unary);
  add("QLinearSoftmax", {2, 5}, expand_softmax, "axis opset");
  add("QLinearWhere", 9, expand_where);
}

}  // namespace ferrule
