// Mixtures of experts. A router chooses some for each token, and two GroupedMatMuls run them.
#include "ops/contrib/families.h"
#include "ops/input_checks.h"

namespace ferrule {
namespace {

enum class ExpertActivation : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSwiglu };

// Gates and values alternate along each row, or fill its halves.
Edge* swiglu_of_experts(const GraphBuilder& build, const Attributes& attributes, Edge* x, DataType type,
                        int64_t width) {
  const int64_t fusion = attributes.integer("swiglu_fusion", 0);
  refuse_if(fusion != 1 && fusion != 2, "SwiGLU without 'swiglu_fusion'");
  const auto part = [&](int64_t which) {
    const Shape bounds = fusion == 1 ? Shape{which, 2 * width, 2} : Shape{which * width, (which + 1) * width, 1};
    return build.op("Slice",
                    {x, build.ints({bounds[0]}), build.ints({bounds[1]}), build.ints({-1}), build.ints({bounds[2]})});
  };
  Edge* gate = part(0);
  Edge* value = part(1);
  if (attributes.has("swiglu_limit")) {
    const float limit = attributes.real("swiglu_limit");
    gate = build.op("Clip", {gate, nullptr, build.scalar(type, limit)});
    value = build.op("Clip", {value, build.scalar(type, -limit), build.scalar(type, limit)});
  }
  return build.op("Mul", {build.op("Swish", {gate}, {{"alpha", attributes.real("activation_alpha", 1)}}),
                          build.op("Add", {value, build.scalar(type, attributes.real("activation_beta", 0))})});
}

std::vector<Edge*> expand_mixture(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kTokens, kRouter, kUp, kUpBias, kDown, kDownBias, kThird, kThirdBias };
  const Attributes& attributes = node.attributes;
  refuse_if(attributes.flag("use_sparse_mixer"), "'use_sparse_mixer'");
  refuse_if(attributes.flag("swiglu_limit_after_activation"), "'swiglu_limit_after_activation'");
  refuse_if(node.input(kThird) || node.input(kThirdBias), "a third matrix for each expert");
  const int64_t width = required_size(required_input(node, kDown), 2, "the width of the experts");

  const std::vector<Edge*> chosen =
      build.node({.op_type = "TopK"},
                 {build.op("Softmax", {node.input(kRouter)}), build.ints({count_attribute(attributes, "k", 1)})}, 2);
  Edge* shares = chosen[0];
  if (attributes.flag("normalize_routing_weights"))
    shares = build.op("Div", {shares, build.op("ReduceSum", {shares, build.ints({1})})});

  Edge* const tokens = build.op("Flatten", {node.input(kTokens)}, {{"axis", -1}});
  Edge* hidden = build.op("GroupedMatMul", {tokens, node.input(kUp), chosen[1], node.input(kUpBias)}, {{"transB", 1}});
  switch (static_cast<ExpertActivation>(
      attributes.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"}))) {
    case ExpertActivation::kRelu: hidden = build.op("Relu", {hidden}); break;
    case ExpertActivation::kGelu: hidden = build.op("Gelu", {hidden}, {{"approximate", std::string("tanh")}}); break;
    case ExpertActivation::kSilu: hidden = build.op("Swish", {hidden}); break;
    case ExpertActivation::kIdentity: break;
    case ExpertActivation::kSwiglu:
      hidden = swiglu_of_experts(build, attributes, hidden, node.input(kTokens)->info.type, width);
      break;
  }
  Edge* const answers = build.op(
      "GroupedMatMul",
      {build.reshape(hidden, {-1, width}), node.input(kDown), build.reshape(chosen[1], {-1, 1}), node.input(kDownBias)},
      {{"transB", 1}});
  Edge* const weighted = build.op("Mul", {answers, build.reshape(shares, {-1, 1, 1})});
  Edge* const by_token =
      build.reshape(weighted, {-1, attributes.integer("k", 1), required_size(node.input(kDown), 1, "the hidden size")});
  return {build.reshape_like(build.op("ReduceSum", {by_token, build.ints({1})}), node.input(kTokens))};
}

}  // namespace

void add_contrib_experts_ops(Registry& registry) {
  add_expansion(
      registry, "MoE", {3, 8}, expand_mixture,
      "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit "
      "swiglu_limit_after_activation use_sparse_mixer");
}

}  // namespace ferrule
