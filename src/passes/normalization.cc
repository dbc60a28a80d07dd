// Recognizes layer and RMS normalization of the last axis, as exporters spell them out.
#include <algorithm>

#include "passes/rewrites.h"

namespace ferrule {
namespace {

// The fused operator needs a row of ones, and a declared size costs a file nothing.
constexpr int64_t kLongestRow = 1 << 20;

bool averages_rows(const Node& mean) {
  const std::optional<Shape> axes = constant_ints(mean.input(1));
  return axes && axes->size() == 1 && is_last_axis(mean, axes->front()) &&
         mean.attributes.as<ReduceAttributes>().keeps_axes;
}

Outcome to_normalization(const GraphBuilder& build, const Match& match) {
  Edge* const value = match["value"];
  const Dim size = value->info.dim(-1);
  if (match.number("factor") != 1 || (match["inverse"] && scalar_operand(match.producer("inverse"), 0) != 1.0))
    return nullptr;
  if (!is_float32(match.root.output())) return "it does not compute in float32";
  if (!averages_rows(match.producer("variance"))) return "it does not average the last axis alone, and keep that";
  if (!size.is_constant()) return "the length of its rows is not fixed";
  if (size.value() == 0 || size.value() > kLongestRow) return "its rows are empty or very long";

  const Node* const difference = made_by(value, "Sub");
  const Node* const mean = difference ? made_by(difference->input(1), "ReduceMean") : nullptr;
  const bool is_centered = mean && averages_rows(*mean) && mean->input(0) == difference->input(0);
  Tensor ones = Tensor::empty(DataType::kFloat32, {size.value()});
  std::ranges::fill(ones.mutable_values<float>(), 1.0F);
  return build.op(is_centered ? "LayerNormalization" : "RMSNormalization",
                  {is_centered ? difference->input(0) : value, build.constant(ones)},
                  {{"axis", -1}, {"epsilon", static_cast<float>(match.number("epsilon"))}});
}

}  // namespace

void add_normalization_rules(Rules& rules) {
  using namespace pattern;
  const Pattern variance = op("ReduceMean", {times("factor", {"value", "value"})}).as("variance");
  const Pattern deviation = op("Sqrt", {plus("epsilon", variance)});
  const Pattern inverse = either({op("Reciprocal", {deviation}), op("Div", {constant(""), deviation}).as("inverse")});
  rules.push_back({"a layer or RMS normalization",
                   either({op("Div", {"value", deviation}), op("Mul", {"value", inverse})}), to_normalization});
}

}  // namespace ferrule
