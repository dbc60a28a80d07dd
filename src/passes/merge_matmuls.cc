// Makes one GEMM of those that multiply the same input by constant weights, as attention's three projections do.
#include <algorithm>
#include <unordered_set>

#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// A GEMM and its bias, if it has one.
struct Projection {
  Node* matmul;
  Edge* bias;
  Edge* result;

  const ConstantPtr& weights() const { return matmul->input(1)->constant(); }
  int64_t width() const { return weights()->shape()[1]; }
};

std::optional<Projection> as_projection(Node& node, const Edge* input) {
  if (!node.is("MatMul") || node.input(0) != input || !is_float32(node.output())) return {};
  const Edge* const weights = node.input(1);
  if (!weights->constant() || weights->info.rank() != 2 || !weights->sole_consumer()) return {};
  Projection projection{&node, nullptr, node.output()};
  if (const Node* const sum = node.output()->sole_consumer(); sum && sum->is("Add")) {
    Edge* const bias = sum->other_input(node.output());
    if (bias->constant() && bias->constant()->shape() == Shape{projection.width()})
      projection = {&node, bias, sum->output()};
  }
  // Any other epilogue is better left to a GEMM of its own.
  if (!only_splits_heads(projection.result)) return {};
  return projection;
}

void merge(const GraphBuilder& build, std::span<const Projection> projections) {
  std::vector<ConstantPtr> weights;
  std::vector<Edge*> biases;
  Shape widths;
  for (const Projection& projection : projections) {
    weights.push_back(projection.weights());
    widths.push_back(projection.width());
    biases.push_back(projection.bias ? projection.bias
                                     : build.constant(Tensor::zeros(DataType::kFloat32, {projection.width()})));
  }
  Edge* whole = build.op(
      "MatMul", {projections[0].matmul->input(0), build.graph().add_constant(Constant::side_by_side(weights))});
  if (std::ranges::any_of(projections, &Projection::bias))
    whole = build.op("Add", {whole, build.op("Concat", biases, {{"axis", 0}})});
  const std::vector<Edge*> parts =
      build.node({.op_type = "Split", .attributes = {{"axis", -1}}}, {whole, build.ints(widths)}, widths.size());
  for (size_t i = 0; i < parts.size(); ++i) build.graph().replace_uses(projections[i].result, parts[i]);
}

}  // namespace

bool merge_matmuls(Graph& graph) {
  bool changed = false;
  std::unordered_set<const Edge*> seen;
  for (Node& first : graph.nodes()) {
    const Edge* const input = first.input(0);
    if (!as_projection(first, input) || !seen.insert(input).second) continue;
    std::vector<Projection> projections;
    for (Node* reader : input->consumers()) {
      const std::optional<Projection> projection = as_projection(*reader, input);
      if (projection && reader->input(1)->info.dim(0) == first.input(1)->info.dim(0))
        projections.push_back(*projection);
    }
    // Many would keep all their results alive at once, as with the keys and values of each layer of a decoder.
    if (projections.size() < 2 || projections.size() > 3) continue;
    std::ranges::sort(projections, {}, [](const Projection& each) { return each.matmul->output()->id(); });
    merge(GraphBuilder(graph, first), projections);
    changed = true;
  }
  graph.remove_unused();
  return changed;
}

}  // namespace ferrule
