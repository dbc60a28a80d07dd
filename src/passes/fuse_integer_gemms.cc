// Joins an integer GEMM to its output stage: the bias, the scaling, and a clamp and requantization if they follow.
#include "ops/fused/fused.h"
#include "passes/fusion.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// Whether an operand has one value, or one for each channel of a GEMM's result.
bool varies_only_by_channel(const Edge* operand, const Node& gemm) {
  const std::optional<Shape> shape = operand->info.static_shape();
  const ValueInfo& weights = gemm.input(1)->info;
  const bool is_conv = gemm.is("ConvInteger");
  const int64_t from_end = is_conv ? weights.rank().value_or(0) - 1 : 1;
  if (!shape || std::ssize(*shape) > gemm.output()->info.rank().value_or(static_cast<int>(from_end))) return false;
  const int64_t count = element_count(*shape);
  return count == 1 || (operand->info.dim(-from_end) == count && weights.dim(is_conv ? 0 : 1) == count);
}

}  // namespace

void fuse_integer_gemms(Graph& graph) {
  for (Node& gemm : graph.nodes()) {
    if (!(gemm.is("ConvInteger") || gemm.is("MatMulInteger")) || !gemm.input(1)->constant()) continue;
    std::vector<Node*> members{&gemm};
    const auto take = [&](std::string_view op_type, auto is_suitable) {
      const Edge* const last = members.back()->output();
      Node* const next = last->sole_consumer();
      if (!next || !next->is(op_type) || !is_suitable(*next, next->other_input(last))) return false;
      members.push_back(next);
      return true;
    };
    take("Add", [&](const Node&, const Edge* bias) { return bias->constant() && varies_only_by_channel(bias, gemm); });
    if (!take("Cast", [](const Node& cast, const Edge*) { return is_float32(cast.output()); }) ||
        !take("Mul", [&](const Node&, const Edge* scales) { return varies_only_by_channel(scales, gemm); })) {
      continue;
    }
    const size_t scaled = members.size();
    const auto clamps = [](const Node& node, const Edge*) { return is_pointwise(node); };
    if (!take("Relu", clamps)) take("Clip", clamps);
    if (!take("QuantizeLinear", [](const Node& node, const Edge*) { return is_fixed_quantization(node); }))
      members.resize(scaled);
    fuse(graph, kFusedGemm, members);
  }
  graph.remove_unused();
}

}  // namespace ferrule
