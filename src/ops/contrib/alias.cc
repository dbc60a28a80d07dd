// Operators that the standard has under another name, in another form, or as a step or two. Most came before it did.
#include "ops/contrib/families.h"
#include "ops/input_checks.h"

namespace ferrule {
namespace {

// In floats, |a|² - 2ab + |b|² would lose the distance between near neighbours.
std::vector<Edge*> expand_distances(const GraphBuilder& build, const Node& node) {
  const bool takes_root = node.attributes.choice("metric", {"sqeuclidean", "euclidean"}) == 1;
  Edge* const a = as_type(build, node.input(0), DataType::kFloat64);
  Edge* const b = as_type(build, node.input(1), DataType::kFloat64);
  const auto squares = [&](Edge* x, bool as_column) {
    return build.op("ReduceSumSquare", {x, build.ints({1})}, {{"keepdims", as_column}});
  };
  Edge* const sums = build.op(
      "Add", {build.op("Gemm", {a, b, squares(b, false)}, {{"alpha", Attribute::Content(-2.0F)}, {"transB", 1}}),
              squares(a, true)});
  Edge* const y = build.op("Relu", {build.cast(sums, node.input(0)->info.type)});
  return {takes_root ? build.op("Sqrt", {y}) : y};
}

std::vector<Edge*> expand_expand_dims(const GraphBuilder& build, const Node& node) {
  return {build.op("Unsqueeze", {node.input(0), build.reshape(build.cast(node.input(1), DataType::kInt64), {-1})})};
}

std::vector<Edge*> expand_old_gather_nd(const GraphBuilder& build, const Node& node) {
  return {build.op("GatherND", {node.input(0), as_type(build, node.input(1), DataType::kInt64)})};
}

std::vector<Edge*> expand_old_grid_sample(const GraphBuilder& build, const Node& node) {
  constexpr std::array kModes{"linear", "nearest", "cubic"};
  Attributes attributes = node.attributes;
  attributes.set({"mode", std::string(kModes.at(node.attributes.choice("mode", {"bilinear", "nearest", "bicubic"})))});
  return {build.op("GridSample", node.inputs(), attributes)};
}

std::vector<Edge*> expand_int16_matmul(const GraphBuilder& build, const Node& node) {
  return {
      build.op("MatMul", {build.cast(node.input(0), DataType::kInt32), build.cast(node.input(1), DataType::kInt32)})};
}

std::vector<Edge*> expand_old_pad(const GraphBuilder& build, const Node& node) {
  return {build.op("Pad", {node.input(0), build.reshape(node.input(1), {-1}), node.input(2)}, node.attributes)};
}

std::vector<Edge*> expand_old_range(const GraphBuilder& build, const Node& node) {
  return {build.op("Range", {node.input(0), node.input(1),
                             node.input(2) ? node.input(2) : build.scalar(node.input(0)->info.type, 1)})};
}

std::vector<Edge*> expand_old_unique(const GraphBuilder& build, const Node& node) {
  const std::vector<Edge*> results = build.node({.op_type = "Unique", .attributes = {{"sorted", 0}}}, node.inputs(), 4);
  return {results[0], results[2], results[3]};
}

std::vector<Edge*> expand_unfold(const GraphBuilder& build, const Node& node) {
  const int rank = required_rank(node.input(0), "the input");
  const int64_t axis = normalize_axis(node.attributes.integer("dim", -1), rank);
  const int64_t size = count_attribute(node.attributes, "size");
  const auto number = [&](int64_t value) { return build.constant(Tensor::scalar(value)); };
  Edge* const length = build.op("Gather", {build.op("Shape", {node.input(0)}), number(axis)});
  Edge* const starts = build.op("Range", {number(0), build.op("Sub", {length, number(size - 1)}),
                                          number(count_attribute(node.attributes, "step", 1))});
  Edge* const positions = build.op("Add", {build.op("Unsqueeze", {starts, build.ints({1})}),
                                           build.op("Range", {number(0), number(size), number(1)})});
  Axes order = natural_order(rank + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return {build.op("Transpose", {build.op("Gather", {node.input(0), positions}, {{"axis", axis}})}, {{"perm", order}})};
}

}  // namespace

void add_contrib_alias_ops(Registry& registry) {
  add_expansion(registry, "CDist", 2, expand_distances, "metric");
  add_expansion(registry, "ExpandDims", 2, expand_expand_dims);
  add_expansion(registry, "GatherND", 2, expand_old_gather_nd);
  add_expansion(registry, "GridSample", 2, expand_old_grid_sample, "align_corners mode padding_mode");
  add_expansion(registry, "MatMulInteger16", 2, expand_int16_matmul);
  add_expansion(registry, "Pad", {2, 3}, expand_old_pad, "mode");
  add_expansion(registry, "Range", {2, 3}, expand_old_range);
  add_expansion(registry, "Trilu", {1, 2}, expand_to_standard, "upper");
  add_expansion(registry, "UnfoldTensor", 1, expand_unfold, "dim size step");
  add_expansion(registry, "Unique", 1, expand_old_unique, "", 3);
}

}  // namespace ferrule
