// Keeps 16-bit weights narrow on their way to the kernels, which widen them a piece at a time.
#include <algorithm>

#include "core/strided.h"
#include "ops/op_def.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

ConstantPtr narrow_source_of(const Edge* edge) {
  return edge && edge->constant() ? edge->constant()->narrow_source() : nullptr;
}

Edge* swap_last_axes(const GraphBuilder& build, Edge* x, int rank) {
  Axes order = natural_order(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return build.op("Transpose", {x}, {{"perm", order}});
}

Edge* gemm_with_operands_swapped(const GraphBuilder& build, const Node& gemm) {
  const Attributes& attributes = gemm.attributes;
  const Attributes swapped{{"alpha", attributes.as<GemmAttributes>().alpha},
                           {"transA", !attributes.as<GemmAttributes>().transposes_b},
                           {"transB", !attributes.as<GemmAttributes>().transposes_a}};
  Edge* const product = swap_last_axes(build, build.op("Gemm", {gemm.input(1), gemm.input(0)}, swapped), 2);
  const float beta = attributes.as<GemmAttributes>().beta;
  if (!gemm.input(2) || beta == 0) return product;
  return build.op("Add", {product, build.op("Mul", {gemm.input(2), build.scalar(DataType::kFloat32, beta)})});
}

}  // namespace

bool move_before_widening(Graph& graph, Node& node) {
  const InputSet moved = node.def->moved_inputs;
  const ConstantPtr first = moved.contains(0) ? narrow_source_of(node.input(0)) : nullptr;
  if (!first) return false;
  std::vector<Edge*> inputs = node.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ConstantPtr source = narrow_source_of(inputs[i]);
    if (moved.contains(i) && (!source || source->type() != first->type())) return false;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (moved.contains(i)) inputs[i] = graph.add_constant(narrow_source_of(inputs[i]));
  }
  const GraphBuilder build(graph, node);
  const std::vector<Edge*> results =
      build.node({.op_type = node.op_type, .attributes = node.attributes}, inputs, node.outputs().size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i)) graph.replace_uses(node.output(i), build.cast(results[i], DataType::kFloat32));
  }
  return true;
}

// Only the right operand of a GEMM is packed. W × x is the transpose of xᵀ × Wᵀ, and transposes are views.
Edge* put_narrow_weights_right(const GraphBuilder& build, const Node& node) {
  if (!(node.is("MatMul") || node.is("Gemm")) || !narrow_source_of(node.input(0)) || node.input(0)->info.rank() != 2)
    return nullptr;
  const int rank = node.input(1)->info.rank().value_or(0);
  if (rank == 0 || node.input(1)->constant()) return nullptr;
  if (node.is("Gemm")) return gemm_with_operands_swapped(build, node);
  Edge* const weights = swap_last_axes(build, node.input(0), 2);
  if (rank == 1) return build.op("MatMul", {node.input(1), weights});
  return swap_last_axes(build, build.op("MatMul", {swap_last_axes(build, node.input(1), rank), weights}), rank);
}

}  // namespace ferrule
