#include "passes/probe.h"

#include <tuple>

#include "core/check.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// In an order that a copy of the graph shares.
std::vector<Edge*> computed_edges(const Graph& graph) {
  std::vector<Edge*> edges = graph.inputs();
  for (const Node& node : graph.nodes())
    std::ranges::copy_if(node.outputs(), std::back_inserter(edges), [](const Edge* edge) { return edge; });
  return edges;
}

}  // namespace

std::optional<Probe> Probe::of(const Graph& graph, std::span<const Input> inputs, Composites composites) {
  Graph trial = graph.clone();
  trial.set_outputs(computed_edges(trial));
  for (size_t i = 0; i < inputs.size(); ++i) {
    Edge* const input = trial.inputs()[i];
    input->info = inputs[i].info;
    if (inputs[i].value.type() != DataType::kUndefined)
      trial.replace_uses(input, trial.add_constant(Constant::of(inputs[i].value)));
  }
  size_t bytes_to_spare = graph.limits.folded_bytes;
  try {
    infer_shapes(
        trial,
        [&](Graph& each, Node& node) {
          std::ignore = fold_constants(each, node, bytes_to_spare) || inline_constant_if(each, node);
        },
        composites);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    return std::nullopt;
  }
  Probe probe;
  probe.edges_.resize(graph.edge_count());
  const std::vector<Edge*> edges = computed_edges(graph);
  for (size_t i = 0; i < edges.size(); ++i)
    probe.edges_[edges[i]->id()] = {trial.outputs()[i]->info.static_shape(), trial.outputs()[i]->constant()};
  return probe;
}

const Shape* Probe::shape(const Edge* edge) const {
  if (edge == nullptr) return nullptr;
  if (edge->constant()) return &edge->constant()->shape();
  const std::optional<Shape>& shape = edges_[edge->id()].shape;
  return shape ? &*shape : nullptr;
}

const Constant* Probe::value(const Edge* edge) const {
  if (edge == nullptr) return nullptr;
  return edge->constant() ? edge->constant().get() : edges_[edge->id()].value.get();
}

}  // namespace ferrule
