#include "generation/last_positions.h"

#include <algorithm>

#include "core/strided.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"

namespace ferrule {
namespace {

// Whether each position of a node's result follows from that position of its inputs of rank 3.
bool works_by_position(const Node& node) {
  const auto is_matrix = [](const Edge* edge) { return edge->info.rank() == 2; };
  if (node.is("MatMul")) return is_matrix(node.input(1));
  const auto is_simple = [](const Edge* edge) {
    return !edge || edge->info.rank() == 3 || edge->info.rank().value_or(2) < 2;
  };
  if (node.is("LayerNormalization") || node.is("RMSNormalization"))
    return normalize_axis(node.attributes.as<SoftmaxAttributes>().axis, 3) == 2 &&
           std::ranges::all_of(node.inputs(), is_simple);
  return is_block_quantized_gemm(node) || node.is("Cast") ||
         (is_pointwise(node) && std::ranges::all_of(node.inputs(), is_simple));
}

Edge* select_early(const GraphBuilder& build, Edge* edge, FunctionRef<Edge*(Edge*)> select, int depth) {
  constexpr int kDeepest = 16;
  const Node* const node = edge->producer();
  if (depth == kDeepest || !node || node->output() != edge || edge->consumers().size() > 1 || !works_by_position(*node))
    return select(edge);
  std::vector<Edge*> inputs = node->inputs();
  for (Edge*& input : std::span(inputs).first(is_block_quantized_gemm(*node) ? 1 : inputs.size())) {
    if (input && input->info.rank() == 3 && input->info.dim(1) != 1)
      input = select_early(build, input, select, depth + 1);
  }
  return inputs == node->inputs() ? select(edge) : build.node(static_cast<const Operation&>(*node), inputs, 1)[0];
}

}  // namespace

Edge* at_selected_positions(const GraphBuilder& build, Edge* logits, FunctionRef<Edge*(Edge*)> select) {
  return select_early(build, logits, select, 0);
}

}  // namespace ferrule
