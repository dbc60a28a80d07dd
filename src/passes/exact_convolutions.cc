// Finds the convolutions that must not use Winograd's algorithm. Its transforms make 9 into 8.999999, and 0 into 1e-7.
// That is harmless in a learned layer, but not in one that counts, or whose result is compared or rounded.
#include <algorithm>
#include <cmath>

#include "core/data_type.h"
#include "core/strided.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"
#include "ops/op_def.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

bool holds_floats(const Edge* edge) { return edge && is_float(edge->info.type); }

// Only gradients have a Select, which follows a branch that the forward pass has taken.
bool is_step_function(const Node& node) {
  return holds_floats(node.input(0)) && !is_fused(node, kSelect) &&
         (node.def->has(kDiscontinuous) || (node.is("Cast") && !holds_floats(node.output())));
}

bool has_step_function(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return is_step_function(node) ||
           std::ranges::any_of(node.subgraphs(), [](const Graph* subgraph) { return has_step_function(*subgraph); });
  });
}

// Whether floats were made of a mask or of integers, and have at most been moved since.
bool is_made_of_whole_numbers(const Edge* edge) {
  constexpr int kMostSteps = 16;
  for (int step = 0; step < kMostSteps && edge->producer(); ++step) {
    const Node& node = *edge->producer();
    if (node.def->has(kRounds) || node.is("ConstantOfShape") || (node.is("Cast") && !holds_floats(node.input(0))))
      return true;
    if (!node.def->only_moves() && !node.is("Cast")) break;
    edge = node.input(0);
  }
  return false;
}

// A filter that was designed has whole weights, perhaps over a power of two, or it is a box of any height. One that was
// learned shows itself in its first few weights, so little is read.
bool has_designed_filters(const Constant& weights) {
  constexpr float kLargestDenominator = 256;
  const Constant::Reader read = weights.open();
  std::vector<float> filter(size_between(weights.shape(), 1, weights.shape().size()));
  for (int64_t i = 0; i < weights.shape()[0]; ++i) {
    read(i * filter.size() * sizeof(float), std::as_writable_bytes(std::span(filter)));
    float height = 0;
    for (const float weight : filter) height = std::max(height, std::abs(weight));
    const auto is_whole = [](float weight) { return std::fmod(weight * kLargestDenominator, 1.0F) == 0; };
    const auto is_of_box = [&](float weight) { return weight == 0 || std::abs(weight) == height; };
    if (!std::ranges::all_of(filter, is_whole) && !std::ranges::all_of(filter, is_of_box)) return false;
  }
  return true;
}

// Goes backwards from the step functions. Values are not told apart at the edge of a subgraph.
void mark(Graph& graph, bool are_outputs_sensitive) {
  std::vector<bool> is_sensitive(graph.edge_count());
  for (const Edge* output : graph.outputs()) is_sensitive[output->id()] = are_outputs_sensitive;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    bool feeds_step = is_step_function(*node) || std::ranges::any_of(node->outputs(), [&](const Edge* output) {
                        return holds_floats(output) && is_sensitive[output->id()];
                      });
    for (const Graph* subgraph : node->subgraphs()) feeds_step = feeds_step || has_step_function(*subgraph);
    for (Graph* subgraph : node->subgraphs()) mark(*subgraph, feeds_step);
    if (node->is("Conv")) node->needs_exact_sums = feeds_step || sums_whole_numbers(*node);
    // Another layer's own rounding hides that of the one before.
    if (!feeds_step || node->def->has(kContracts)) continue;
    for (const Edge* input : node->inputs()) {
      if (input) is_sensitive[input->id()] = true;
    }
  }
}

}  // namespace

bool sums_whole_numbers(const Node& conv) {
  const Edge* const weights = conv.input(1);
  if (is_made_of_whole_numbers(conv.input(0)) || is_made_of_whole_numbers(weights)) return true;
  // A window of one tap is a GEMM on every device.
  return weights->constant() && is_float32(weights) && weights->info.rank() >= 3 &&
         size_between(weights->constant()->shape(), 2, weights->constant()->shape().size()) > 1 &&
         has_designed_filters(*weights->constant());
}

void mark_exact_convolutions(Graph& main) { mark(main, /*are_outputs_sensitive=*/false); }

}  // namespace ferrule
