// A MatMulInteger without weights becomes a MatMul. The integer kernels need an operand that is packed in advance.
#include "passes/rewrites.h"

namespace ferrule {
namespace {

Edge* as_float_matmul(const GraphBuilder& build, const Node& node) {
  // Sums of so many products of 255 and 255 are whole numbers that a float holds exactly.
  constexpr int64_t kMostDepthOfFloats = (1 << 24) / (255 * 255);
  if (!node.is("MatMulInteger") || node.input(0)->constant() || node.input(1)->constant()) return nullptr;
  for (const Edge* zero : {node.input(2), node.input(3)}) {
    if (zero && zero->info.static_shape() != Shape() && zero->info.static_shape() != Shape{1}) return nullptr;
  }
  const Dim depth = node.input(0)->info.dim(-1);
  const DataType type =
      depth.is_constant() && depth.value() <= kMostDepthOfFloats ? DataType::kFloat32 : DataType::kFloat64;
  const auto centered = [&](size_t index) {
    Edge* const quants = build.cast(node.input(index), type);
    return node.input(index + 2) ? build.op("Sub", {quants, build.cast(node.input(index + 2), type)}) : quants;
  };
  return build.cast(build.op("MatMul", {centered(0), centered(1)}), DataType::kInt32);
}

}  // namespace

bool multiply_computed_bytes_as_floats(Graph& graph) {
  bool changed = false;
  for (Node& node : graph.nodes()) {
    Edge* const replacement = as_float_matmul(GraphBuilder(graph, node), node);
    if (replacement) graph.replace_uses(node.output(), replacement);
    changed |= replacement != nullptr;
  }
  if (changed) graph.remove_unused();
  return changed;
}

}  // namespace ferrule
