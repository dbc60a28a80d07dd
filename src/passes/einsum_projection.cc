// An Einsum of many operands becomes a chain of pairs. One with constant weights becomes a MatMul, which packs them
// once, keeps them narrow and takes an epilogue.
#include <algorithm>

#include "ops/einsum.h"
#include "passes/rewrites.h"

namespace ferrule {

namespace {

Outcome to_matmul(const GraphBuilder& build, const Match& match) {
  const Node& node = match.root;
  if (node.inputs().size() != 2 || node.output()->info.type != DataType::kFloat32) return nullptr;
  const size_t weights_input = node.input(1)->constant() ? 1 : 0;
  Edge* const x = node.input(1 - weights_input);
  Edge* const weights = node.input(weights_input);
  if (weights->constant()->byte_size() == 0) return nullptr;
  if (!x->info.shape) return "the rank of its input is not known";
  const Shape& stored = weights->constant()->shape();
  const std::optional<EinsumProjection> projection = einsum_as_projection(node, *x->info.shape, stored, weights_input);
  if (!projection || projection->summed_axes == 0 || projection->summed_axes == stored.size())
    return "it is not one matrix of weights applied to every row";

  const auto transposed = [&](Edge* edge, const Axes& order) {
    return std::ranges::is_sorted(order) ? edge : build.op("Transpose", {edge}, {{"perm", order}});
  };
  const size_t summed = projection->summed_axes;
  Shape sizes;
  for (const int64_t axis : projection->weights_order) sizes.push_back(stored[axis]);
  const Shape summed_sizes(sizes.begin(), sizes.begin() + summed);
  const Shape columns(sizes.begin() + summed, sizes.end());
  const int64_t depth = element_count(summed_sizes);
  // The axes of `x` that are not summed over stay as they are, which a Reshape says with zeros.
  const auto with_last_axes = [&](Edge* edge, const Shape& last) {
    Shape shape(x->info.shape->size() - summed, 0);
    shape.append(last.begin(), last.end());
    return build.reshape(edge, shape);
  };
  Edge* matrix = transposed(weights, projection->weights_order);
  if (stored.size() > 2) matrix = build.op("Reshape", {matrix, build.ints({depth, -1})});
  Edge* rows = build.op("Expand", {transposed(x, projection->x_order), build.ints(summed_sizes)});
  if (summed > 1) rows = with_last_axes(rows, {depth});
  Edge* product = build.op("MatMul", {rows, matrix});
  if (columns.size() > 1) product = with_last_axes(product, columns);
  return transposed(product, projection->output_order);
}

Outcome to_pairs(const GraphBuilder& build, const Match& match) {
  const Node& node = match.root;
  const DataType type = node.output()->info.type;
  // A narrower type would round or wrap between the pairs.
  const std::optional<EinsumSplit> split =
      type == DataType::kFloat32 || type == DataType::kFloat64 ? split_einsum(node) : std::nullopt;
  if (!split) return nullptr;
  std::vector<Edge*> operands{
      build.op("Einsum", {node.input(split->first), node.input(split->second)}, {{"equation", split->pair_equation}})};
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (i != split->first && i != split->second) operands.push_back(node.input(i));
  }
  return build.op("Einsum", operands, {{"equation", split->rest_equation}});
}

}  // namespace

void add_einsum_rules(Rules& rules) {
  using namespace pattern;
  rules.push_back({"a chain of pairs", op("Einsum"), to_pairs});
  rules.push_back(
      {"a MatMul", either({op("Einsum", {"", constant("")}), op("Einsum", {constant(""), ""})}), to_matmul});
}

}  // namespace ferrule
