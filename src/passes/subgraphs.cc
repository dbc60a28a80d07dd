// Lets subgraphs profit from what is constant around them.
#include <algorithm>

#include "core/convert.h"
#include "passes/rewrites.h"

namespace ferrule {

bool inline_constant_if(Graph& graph, Node& node) {
  const Tensor* const condition = node.is("If") ? node.input(0)->value() : nullptr;
  if (condition == nullptr || condition->size() != 1) return false;
  const Graph& branch = node.attributes.graph(to_int(*condition) != 0 ? "then_branch" : "else_branch");
  const std::vector<Edge*> results = graph.add_copy_of(branch, std::span(node.inputs()).last(node.num_captures), &node);
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i)) graph.replace_uses(node.output(i), results[i]);
  }
  return true;
}

bool simplify_captures(Graph& graph, Node& node) {
  if (node.num_captures == 0) return false;
  const std::vector<Graph*> subgraphs = node.subgraphs();
  std::vector<Edge*> inputs = node.inputs();
  for (size_t from_end = node.num_captures; from_end > 0; --from_end) {
    const auto captured = inputs.end() - static_cast<ptrdiff_t>(from_end);
    const auto inner = [&](const Graph* subgraph) { return subgraph->inputs()[subgraph->inputs().size() - from_end]; };
    if (const ConstantPtr& constant = (*captured)->constant()) {
      for (Graph* subgraph : subgraphs) subgraph->replace_uses(inner(subgraph), subgraph->add_constant(constant));
    }
    if (std::ranges::any_of(subgraphs, [&](const Graph* subgraph) { return inner(subgraph)->is_used(); })) continue;
    for (Graph* subgraph : subgraphs) subgraph->remove_input(subgraph->inputs().size() - from_end);
    inputs.erase(captured);
    --node.num_captures;
  }
  if (inputs.size() == node.inputs().size()) return false;
  graph.set_inputs(node, std::move(inputs));
  return true;
}

}  // namespace ferrule
