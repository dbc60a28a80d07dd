// Simplifies arithmetic on shapes, which has to be done for each new one.
#include <algorithm>

#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// Where(Equal(sizes, -1), 1, sizes) is how exports let Expand keep an axis.
Edge* sizes_without_placeholders(const Node& where) {
  const Node* const test = made_by(where.input(0), "Equal");
  Edge* const sizes = where.input(2);
  if (!test || test->input(0) != sizes || !sizes->info.elements || sizes->info.shape != where.output()->info.shape)
    return nullptr;
  const std::optional<Shape> placeholders = constant_ints(test->input(1));
  const bool is_never_met = placeholders &&
                            std::ranges::all_of(*placeholders, [](int64_t value) { return value < 0; }) &&
                            std::ranges::all_of(*sizes->info.elements, &Dim::is_never_negative);
  return is_never_met ? sizes : nullptr;
}

// Each layer reads the same sizes from its own tensors. Read from the inputs they are duplicates, as is all that is
// made of them.
Edge* size_from_an_input(const GraphBuilder& build, const Node& gather) {
  const Node* const shape = made_by(gather.input(0), "Shape");
  const ValueInfo& info = gather.output()->info;
  if (!shape || !shape->input(0)->producer() || !info.elements || info.elements->size() != 1) return nullptr;
  const Dim size = info.elements->front();
  if (!size.symbol()) return nullptr;
  for (Edge* input : build.graph().inputs()) {
    for (int64_t axis = 0; input->info.is_plain_tensor() && axis < input->info.rank().value_or(0); ++axis) {
      if (input->info.dim(axis) != size) continue;
      return build.op("Gather", {build.op("Shape", {input}),
                                 build.constant(Tensor::of<int64_t>(Shape(info.rank().value_or(0), 1), {axis}))});
    }
  }
  return nullptr;
}

}  // namespace

Edge* simplify_sizes(const GraphBuilder& build, const Node& node) {
  if (node.is("Where")) return sizes_without_placeholders(node);
  return node.is("Gather") ? size_from_an_input(build, node) : nullptr;
}

}  // namespace ferrule
