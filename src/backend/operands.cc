#include "backend/operands.h"

#include <algorithm>

#include "ops/broadcast.h"

namespace ferrule {

Shape common_batch(const View& a, const View& b) {
  return exact_shape({.type = a.type, .shape = broadcast(to_dims(batch_of(a)), to_dims(batch_of(b)))});
}

Shape with_matrix(Shape batch, int64_t rows, int64_t cols) {
  batch.push_back(rows);
  batch.push_back(cols);
  return batch;
}

View as_matrices(Binder& binder, const View& operand, const EinsumGemm::Factor& factor) {
  const View arranged{operand.address, operand.type, factor.arranged.shape, factor.arranged.strides};
  return binder.reshaped(arranged, factor.matrices);
}

Axes order_of_largest(std::span<const View> operands, const Shape& shape) {
  return operands.empty() ? natural_order(shape.size())
                          : order_like(*std::ranges::max_element(operands, {}, distinct_elements), shape);
}

int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (size_t axis = 0; axis < view.rank(); ++axis) count *= view.strides[axis] == 0 ? 1 : view.shape[axis];
  return count;
}

}  // namespace ferrule
