// Recognizes layer and RMS normalization of the last axis, as exporters spell them out.
#include <algorithm>

#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// The fused operator needs a row of ones, and a declared size costs a file nothing.
constexpr int64_t kLongestRow = 1 << 20;

// What an edge is the mean of along the last axis, with that axis kept, or null.
Edge* averaged(const Edge* edge) {
  const Node* const mean = made_by(edge, "ReduceMean");
  const std::optional<Shape> axes = mean ? constant_ints(mean->input(1)) : std::nullopt;
  const bool matches = axes && axes->size() == 1 && is_last_axis(*mean, axes->front()) &&
                       mean->attributes.as<ReduceAttributes>().keeps_axes;
  return matches ? mean->input(0) : nullptr;
}

// What an edge is the reciprocal of, or null.
Edge* inverted(const Edge* edge) {
  if (const Node* const reciprocal = made_by(edge, "Reciprocal")) return reciprocal->input(0);
  const Node* const division = made_by(edge, "Div");
  return division && scalar_operand(*division, 0) == 1.0 ? division->input(1) : nullptr;
}

// Matches value / sqrt(mean(value²) + epsilon).
Edge* recognize(const GraphBuilder& build, Edge* value, const Edge* divisor) {
  const Node* const root = made_by(divisor, "Sqrt");
  const auto variance = split_scalar(root ? made_by(root->input(0), "Add") : nullptr);
  Edge* const squares = variance ? averaged(variance->first) : nullptr;
  const Dim size = value->info.dim(-1);
  if (!variance || !squares || !size.is_constant() || size.value() == 0 || size.value() > kLongestRow) return nullptr;
  const Monomial square = monomial_of(squares);
  if (square.coefficient != 1 || !square.is(1, value, 2)) return nullptr;

  const Node* const difference = made_by(value, "Sub");
  const bool is_centered = difference && averaged(difference->input(1)) == difference->input(0);
  Tensor ones = Tensor::empty(DataType::kFloat32, {size.value()});
  std::ranges::fill(ones.mutable_values<float>(), 1.0F);
  return build.op(is_centered ? "LayerNormalization" : "RMSNormalization",
                  {is_centered ? difference->input(0) : value, build.constant(ones)},
                  {{"axis", -1}, {"epsilon", static_cast<float>(variance->second)}});
}

}  // namespace

Edge* recognize_normalization(const GraphBuilder& build, const Node& node) {
  if (!is_float32(node.output())) return nullptr;
  if (node.is("Div")) return recognize(build, node.input(0), node.input(1));
  if (!node.is("Mul")) return nullptr;
  Edge* const normalized = recognize(build, node.input(0), inverted(node.input(1)));
  return normalized ? normalized : recognize(build, node.input(1), inverted(node.input(0)));
}

}  // namespace ferrule
