#include "ops/broadcast.h"

#include "ops/kernel_tools.h"

namespace ferrule {

Dims broadcast(const Dims& a, const Dims& b) {
  const bool a_is_longer = a.size() >= b.size();
  Dims result = a_is_longer ? a : b;
  const Dims& shorter = a_is_longer ? b : a;
  const size_t lead = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    Dim& size = result[lead + axis];
    const Dim& other = shorter[axis];
    if (other == 1 || size == other) continue;
    check(size == 1 || !differs(size, other), "cannot broadcast {} with {}", a, b);
    if (size == 1 || other.is_constant()) {
      size = other;
    } else if (!size.is_constant()) {
      size = Dim();  // Either of the two may turn out to be 1.
    }
  }
  return result;
}

void same_shape_rule(ShapeContext& context) { context.output().shape = context.input(0).shape; }

void set_broadcast_shape(ShapeContext& context) {
  Dims shape = context.shape(0);
  for (size_t i = 1; i < context.num_inputs(); ++i) shape = broadcast(shape, context.shape(i));
  context.set_shape(0, std::move(shape));
}

void broadcast_rule(ShapeContext& context) {
  for (size_t i = 1; i < context.num_inputs(); ++i) context.require_same_type(0, i);
  set_broadcast_shape(context);
}

void for_each_row(const Threads& threads, Shape shape, std::span<Strides> operands,
                  FunctionRef<void(const StridedRow&)> visit) {
  const int64_t count = element_count(shape);
  if (count == 0) return;
  merge_axes(shape, operands);
  threads.for_ranges(count, items_per_task(1), [&](int64_t begin, int64_t end, int /*worker*/) {
    for_each_row_in(shape, operands, begin, end, visit);
  });
}

void for_each_broadcast_row(const Threads& threads, const Shape& a, const Shape& b, const Shape& y,
                            FunctionRef<void(const StridedRow&)> visit) {
  std::array strides{broadcast_strides(a, y), broadcast_strides(b, y), row_major_strides(y)};
  size_t rank = y.size();
  while (rank > 0 && y[rank - 1] == 1) --rank;
  if (rank == 0 || strides[0][rank - 1] != 0 || strides[1][rank - 1] != 0)
    return for_each_row(threads, y, strides, visit);
  // Both operands repeat along the rows, as the first two of a Sum of three may.
  for_each_row(threads, y, strides, [&](const StridedRow& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      const std::array offsets{row.offsets[0], row.offsets[1], row.offsets[2] + i};
      visit({.offsets = offsets, .steps = row.steps, .length = 1});
    }
  });
}

}  // namespace ferrule
