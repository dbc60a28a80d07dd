#include "batching/examples.h"

#include <algorithm>
#include <cstring>

#include "core/tensor_internals.h"
#include "ops/op_def.h"

namespace ferrule {

std::vector<Probe::Input> example_inputs(const Graph& graph, int64_t rows, int64_t size) {
  std::vector<Probe::Input> inputs;
  for (const Edge* input : graph.inputs()) {
    std::optional<Dims>& shape = inputs.emplace_back(Probe::Input{input->info}).info.shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      if (!(*shape)[axis].is_constant()) (*shape)[axis] = axis == 0 ? rows : size;
    }
  }
  return inputs;
}

bool only_names_sizes(const Node& node, size_t input) {
  return node.def->shape_inputs.contains(input) &&
         (node.is("Reshape") || node.is("Expand") || node.is("ConstantOfShape") || node.is("Resize"));
}

bool starts_with(const Tensor& whole, const Tensor& part) {
  if (!std::ranges::equal(whole.shape(), part.shape(), std::greater_equal())) return false;
  const Tensor corner = TensorInternals::view(whole, part.shape(), whole.strides()).contiguous();
  if (part.type() == DataType::kString)
    return std::ranges::equal(corner.values<std::string_view>(), part.values<std::string_view>());
  return part.size() == 0 || std::memcmp(corner.data(), part.data(), part.byte_size()) == 0;
}

}  // namespace ferrule
