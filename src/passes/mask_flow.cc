#include "passes/mask_flow.h"

#include <algorithm>
#include <array>

#include "ops/op_def.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

// A fixed bound cuts only the sequences that are longer than it, which an example need not be.
bool may_truncate(const Node& slice) {
  const Shape starts = constant_ints(slice.input(1)).value_or(Shape());
  const Shape ends = constant_ints(slice.input(2)).value_or(Shape());
  return std::ranges::any_of(starts, [](int64_t start) { return start < 0; }) ||
         std::ranges::any_of(ends, [](int64_t end) { return end >= 0 && end < INT32_MAX; });
}

bool rearranges_mask(const Node& node) {
  constexpr std::array<std::string_view, 9> kTypes{"Cast",    "Expand",  "Flatten",   "Gather",   "GatherND",
                                                   "Reshape", "Squeeze", "Transpose", "Unsqueeze"};
  if (node.is("Slice")) return node.input(0)->info.static_shape() || !may_truncate(node);
  return std::ranges::any_of(kTypes, [&](std::string_view type) { return node.is(type); });
}

}  // namespace

bool is_uniform(const Edge* edge) {
  while (made_by(edge, "Expand") || made_by(edge, "Cast")) edge = edge->producer()->input(0);
  return made_by(edge, "ConstantOfShape") || (edge->constant() && element_count(edge->constant()->shape()) == 1);
}

MaskFlow::MaskFlow(const Graph& graph, const Edge* mask)
    : mask_(mask), kinds_(graph.edge_count()), is_activation_(graph.edge_count()) {
  kinds_[mask->id()] = Kind::kZeroAtPadding;
  for (const Node& node : graph.nodes()) {
    if (node.def->has(kReadsOnlyShapes)) continue;
    const Kind kind = kind_of_results(node);
    const bool reads_activation =
        std::ranges::any_of(node.inputs(), [&](const Edge* input) { return input && is_activation(input); });
    for (const Edge* output : node.outputs()) {
      if (output == nullptr) continue;
      kinds_[output->id()] = kind;
      is_activation_[output->id()] = reads_activation || node.def->has(kContracts);
    }
  }
}

MaskFlow::Kind MaskFlow::kind_of_results(const Node& node) const {
  const auto kind_of = [&](const Edge* edge) { return edge ? kinds_[edge->id()] : Kind::kIndependent; };
  const auto is_independent = [&](const Edge* edge) { return kind_of(edge) == Kind::kIndependent; };
  const auto is_zero = [&](const Edge* edge) { return kind_of(edge) == Kind::kZeroAtPadding; };
  const std::span<Edge* const> inputs = node.inputs();
  if (std::ranges::all_of(inputs, is_independent)) return Kind::kIndependent;
  if (rearranges_mask(node))
    return std::ranges::all_of(inputs.subspan(1), is_independent) ? kind_of(inputs[0]) : Kind::kMixed;
  if (((node.is("And") || node.is("Mul")) && std::ranges::any_of(inputs, is_zero)) ||
      (node.is("Div") && is_zero(inputs[0])))
    return Kind::kZeroAtPadding;
  const auto is_alike = [&](const Edge* edge) { return edge == nullptr || follows_mask(edge) || is_uniform(edge); };
  return node.def->has(kElementwise) && std::ranges::all_of(inputs, is_alike) ? Kind::kUniformAtPadding : Kind::kMixed;
}

}  // namespace ferrule
