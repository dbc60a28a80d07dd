// Operators that stand for a few standard ones in a row.
#include <algorithm>

#include "ops/contrib/families.h"
#include "ops/input_checks.h"

namespace ferrule {
namespace {

template <bool kTanh>
std::vector<Edge*> expand_gelu(const GraphBuilder& build, const Node& node) {
  return {build.op("Gelu", {add_optional(build, node.input(0), node.input(1))},
                   {{"approximate", std::string(kTanh ? "tanh" : "none")}})};
}

std::vector<Edge*> expand_quick_gelu(const GraphBuilder& build, const Node& node) {
  return {build.op("Swish", node.inputs(), {{"alpha", node.attributes.real("alpha", 1.702F)}})};
}

// `moves_first` makes the first axis that of the rows, and `swaps` then exchanges rows and columns.
Edge* matmul_operand(const GraphBuilder& build, Edge* x, bool swaps, bool moves_first) {
  if ((!swaps && !moves_first) || x->info.rank() == 1) return x;
  if (!moves_first && !x->info.shape) return build.op("Einsum", {x}, {{"equation", std::string("...ij->...ji")}});
  Axes order = natural_order(required_rank(x, "a transposed operand"));
  check(!order.empty(), "a scalar is not a matrix");
  if (moves_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swaps) std::swap(order.back(), order[order.size() - 2]);
  return build.op("Transpose", {x}, {{"perm", order}});
}

std::vector<Edge*> expand_fused_matmul(const GraphBuilder& build, const Node& node) {
  const Attributes& attributes = node.attributes;
  Edge* a = matmul_operand(build, node.input(0), attributes.flag("transA"), attributes.flag("transBatchA"));
  Edge* b = matmul_operand(build, node.input(1), attributes.flag("transB"), attributes.flag("transBatchB"));
  Edge* product = build.op("MatMul", {a, b});
  const float alpha = attributes.real("alpha", 1);
  return {alpha == 1 ? product : build.op("Mul", {product, build.scalar(node.input(0)->info.type, alpha)})};
}

Edge* activated(const GraphBuilder& build, const Node& node, Edge* x) {
  const std::string_view name = node.attributes.text("activation", "");
  const std::span<const float> parameters = node.attributes.reals("activation_params");
  const auto parameter = [&](size_t index) {
    check(index < parameters.size(), "attribute 'activation_params' has too few values for {}", name);
    return parameters[index];
  };
  const auto bound = [&](size_t index) { return build.scalar(node.input(0)->info.type, parameter(index)); };
  if (name.empty()) return x;
  if (name == "Relu" || name == "Tanh" || name == "Sigmoid" || name == "HardSwish") return build.op(name, {x});
  if (name == "LeakyRelu") return build.op(name, {x}, {{"alpha", parameter(0)}});
  if (name == "HardSigmoid") return build.op(name, {x}, {{"alpha", parameter(0)}, {"beta", parameter(1)}});
  if (name == "Clip") return build.op(name, {x, bound(0), bound(1)});
  fail(ErrorCode::kUnsupported, "the activation '{}' is not supported", name);
}

std::vector<Edge*> expand_fused_conv(const GraphBuilder& build, const Node& node) {
  Edge* y = build.op("Conv", {node.input(0), node.input(1), node.input(2)},
                     without(node.attributes, {"activation", "activation_params"}));
  return {activated(build, node, add_optional(build, y, node.input(3)))};
}

std::vector<Edge*> expand_fused_gemm(const GraphBuilder& build, const Node& node) {
  constexpr std::string_view kPrefix = "activation_";
  Attributes of_gemm;
  Attributes of_activation;
  for (const Attribute& attribute : without(node.attributes, {"activation"})) {
    attribute.name.starts_with(kPrefix) ? of_activation.set({attribute.name.substr(kPrefix.size()), attribute.content})
                                        : of_gemm.set(attribute);
  }
  Edge* const y = build.op("Gemm", node.inputs(), of_gemm);
  const std::string_view name = node.attributes.text("activation", "");
  if (name.empty()) return {y};
  if (name == "ScaledTanh" || name == "ParametricSoftplus") {
    const auto times = [&](Edge* x, std::string_view factor) {
      return build.op("Mul", {x, build.scalar(node.input(0)->info.type, of_activation.real(factor))});
    };
    return {times(build.op(name == "ScaledTanh" ? "Tanh" : "Softplus", {times(y, "beta")}), "alpha")};
  }
  const OpDef* const def = Registry::instance().find("", name);
  if (!def || !def->pointwise.write || def->inputs.most != 1)
    fail(ErrorCode::kUnsupported, "the activation '{}' is not supported", name);
  return {build.op(name, {y}, of_activation)};
}

std::vector<Edge*> expand_gated_add(const GraphBuilder& build, const Node& node) {
  refuse_if(node.input(3), "a projection of the gate");
  return {build.op("Add", {node.input(0), build.op("Mul", {node.input(1), node.input(2)})})};
}

std::vector<Edge*> expand_scaled_silu(const GraphBuilder& build, const Node& node) {
  const DataType type = node.input(0)->info.type;
  Edge* const scale = node.input(1)
                          ? build.op("Reshape", {as_type(build, node.input(1), DataType::kFloat32), build.ints({})})
                          : build.scalar(DataType::kFloat32, node.attributes.real("alpha", 1));
  Edge* const scaled = build.op("Mul", {as_type(build, node.input(0), DataType::kFloat32), scale});
  return {build.op("Swish", {build.cast(scaled, type)})};
}

}  // namespace

void add_contrib_fusion_ops(Registry& registry) {
  add_expansion(registry, "FusedGemm", {2, 3}, expand_fused_gemm,
                "activation activation_alpha activation_beta activation_gamma alpha beta transA transB");
  add_expansion(registry, "GatedAdd", {3, 4}, expand_gated_add);
  add_expansion(registry, "ScaledSiLU", {1, 2}, expand_scaled_silu, "alpha");
  add_expansion(registry, "TransposeMatMul", 2, expand_fused_matmul, "alpha transA transB");
  add_expansion(registry, "BiasGelu", 2, expand_gelu<false>);
  add_expansion(registry, "FastGelu", {1, 2}, expand_gelu<true>);
  add_expansion(registry, "FusedConv", {2, 4}, expand_fused_conv,
                "activation activation_params auto_pad dilations group kernel_shape pads strides");
  add_expansion(registry, "FusedMatMul", 2, expand_fused_matmul, "alpha transA transB transBatchA transBatchB");
  add_expansion(registry, "Gelu", 1, expand_gelu<false>);
  add_expansion(registry, "QuickGelu", 1, expand_quick_gelu, "alpha");
}

}  // namespace ferrule
