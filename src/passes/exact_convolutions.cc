// Finds the convolutions that must not use Winograd's algorithm. Its transforms make 9 into 8.999999, and 0 into 1e-7.
// That is harmless in a learned layer, but not in one that counts, or whose result is compared or rounded.
#include <algorithm>
#include <cmath>
#include <set>

#include "core/data_type.h"
#include "core/strided.h"
#include "ops/op_def.h"
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

bool holds_floats(const Edge* edge) { return edge && is_float(edge->info.type); }

bool is_rounding(const Node& node) {
  return node.is("Ceil") || node.is("Floor") || node.is("Round") || node.is("Sign");
}

// Whether the least error in a float input can make the result jump.
bool is_step_function(const Node& node) {
  static const auto& kNames =
      *new std::set<std::string_view>{"Equal",       "Greater", "GreaterOrEqual", "IsInf",  "IsNaN",          "Less",
                                      "LessOrEqual", "Mod",     "NonZero",        "Shrink", "ThresholdedRelu"};
  if (!holds_floats(node.input(0))) return false;
  return is_rounding(node) || kNames.contains(node.op_type) || (node.is("Cast") && !holds_floats(node.output()));
}

bool has_step_function(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return is_step_function(node) ||
           std::ranges::any_of(node.subgraphs(), [](const Graph* subgraph) { return has_step_function(*subgraph); });
  });
}

// Another layer's own rounding hides that of the one before.
bool is_layer(const Node& node) {
  static const auto& kNames = *new std::set<std::string_view>{"Conv", "ConvTranspose", "Einsum",      "GRU", "Gemm",
                                                              "LSTM", "MatMul",        "MatMulNBits", "RNN"};
  return kNames.contains(node.op_type);
}

// Whether floats were made of a mask or of integers, and have at most been moved since.
bool is_made_of_whole_numbers(const Edge* edge) {
  constexpr int kMostSteps = 16;
  for (int step = 0; step < kMostSteps && edge->producer(); ++step) {
    const Node& node = *edge->producer();
    if (is_rounding(node) || node.is("ConstantOfShape") || (node.is("Cast") && !holds_floats(node.input(0))))
      return true;
    const bool keeps_values = node.def->moved_inputs.contains(0) || node.is("Cast") || node.is("MaxPool") ||
                              node.is("Pad") || node.is("Tile");
    if (!keeps_values) break;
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
    if (!feeds_step || is_layer(*node)) continue;
    for (const Edge* input : node->inputs()) {
      if (input) is_sensitive[input->id()] = true;
    }
  }
}

}  // namespace

bool sums_whole_numbers(const Node& conv) {
  const Edge* const weights = conv.input(1);
  if (is_made_of_whole_numbers(conv.input(0)) || is_made_of_whole_numbers(weights)) return true;
  // A window of one tap is a matrix product on every device.
  return weights->constant() && is_float32(weights) && weights->info.rank() >= 3 && weights->info.dim(-1) != 1 &&
         has_designed_filters(*weights->constant());
}

void mark_exact_convolutions(Graph& main) { mark(main, /*are_outputs_sensitive=*/false); }

}  // namespace ferrule
