// Brings the ways in which keys and values are shared among heads to one: a Gather right before their GEMM, which
// attention then reads through.
#include "ops/standard/attention.h"
#include "passes/attention.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

Outcome to_repeated_heads(const GraphBuilder& build, const Match& match) {
  const Node& reshape = match.root;
  const Node* const expand = &match.producer("expanded");
  const Node* const unsqueeze = &match.producer("unsqueezed");
  if (constant_ints(unsqueeze->input(1)) != Shape{2}) return nullptr;
  const ValueInfo& x = unsqueeze->input(0)->info;
  const Dim heads = x.dim(1);
  const Dim times = expand->output()->info.dim(2);
  if (x.rank() != 4 || !heads.is_constant() || !times.is_constant() || times.value() < 2) return nullptr;
  if (expand->output()->info.shape != Dims{x.dim(0), heads, times, x.dim(2), x.dim(3)})
    return "the Expand is not known to repeat the heads alone";
  const Dims expected{x.dim(0), heads * times, x.dim(2), x.dim(3)};
  const std::optional<Dims>& requested = reshape.input(1)->info.elements;
  if (reshape.output()->info.rank() != 4 || !requested) return nullptr;
  for (int axis = 0; axis < 4; ++axis) {
    if (reshape.output()->info.dim(axis) != expected[axis] && (*requested)[axis] != expected[axis])
      return "it is not known to merge the heads alone";
  }
  return repeat_heads(build, unsqueeze->input(0), heads.value(), times.value());
}

}  // namespace

Edge* part_of_shape(const GraphBuilder& build, const Node& reader, Edge* shape) {
  const auto [start, end] = reader.attributes.as<ShapeAttributes>();
  return build.op("Slice", {shape, build.ints({start}), build.ints({end})});
}

bool repeats_heads(const Node* node) {
  if (!node || !node->is("Gather") || node->input(0)->info.rank() != 4 ||
      node->attributes.as<GatherAttributes>().axis != 1)
    return false;
  const std::optional<Shape> indices = node->input(1)->info.rank() == 1 ? constant_ints(node->input(1)) : std::nullopt;
  const Dim heads = node->input(0)->info.dim(1);
  if (!indices || !heads.is_constant() || heads.value() == 0) return false;
  const int64_t times = std::ssize(*indices) / heads.value();
  for (int64_t i = 0; times > 0 && i < std::ssize(*indices); ++i) {
    if ((*indices)[i] != i / times) return false;
  }
  return times > 0 && times * heads.value() == std::ssize(*indices);
}

void add_shared_head_rules(Rules& rules) {
  using namespace pattern;
  const Pattern expansion = op("Expand", {op("Unsqueeze").as("unsqueezed")}).as("expanded");
  rules.push_back({"heads that attention shares", op("Reshape", {expansion}), to_repeated_heads});
}

Edge* repeat_heads_last(const GraphBuilder& build, const Node& node) {
  const Node* const repeat = node.inputs().empty() || !node.input(0) ? nullptr : node.input(0)->producer();
  if (!repeats_heads(repeat)) return nullptr;
  if (node.is("Shape")) {
    const int64_t times = repeat->output()->info.dim(1).value() / repeat->input(0)->info.dim(1).value();
    return part_of_shape(build, node,
                         build.op("Mul", {build.op("Shape", {repeat->input(0)}), build.ints({1, times, 1, 1})}));
  }
  const bool swaps_last_axes =
      node.is("Transpose") && node.attributes.as<TransposeAttributes>().order == Shape{0, 1, 3, 2};
  if (!swaps_last_axes && !node.is("Cast")) return nullptr;
  return build.op("Gather", {build.op(node.op_type, {repeat->input(0)}, node.attributes), repeat->input(1)},
                  repeat->attributes);
}

}  // namespace ferrule
