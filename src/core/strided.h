// Shapes with strides: walking them, broadcasting them and copying between them.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "core/function_ref.h"
#include "ferrule/shape.h"

namespace ferrule {

/// A list of axes, such as a permutation.
using Axes = SmallVector<int64_t>;

/// 0, 1, 2 and so on.
Axes natural_order(size_t rank);

/// Maps an axis in [-rank, rank) to [0, rank). Throws if it is out of range.
int normalize_axis(int64_t axis, size_t rank);

/// The product of the sizes of the axes in [first, last).
int64_t size_between(const Shape& shape, size_t first, size_t last);

Strides row_major_strides(const Shape& shape);
bool is_row_major(const Shape& shape, const Strides& strides);

/// `values[order[0]]`, `values[order[1]]` and so on.
Shape permuted(const Shape& values, const Axes& order);
/// The axes from the one with the longest stride to the one with the shortest. Axes of size 1 come first.
Axes memory_order(const Shape& shape, const Strides& strides);
/// The strides of an array without gaps whose axes lie in memory in `order`.
Strides strides_in_order(const Shape& shape, const Axes& order);

/// The strides that read an array of `shape` as if it were broadcast to `target`. Throws if it cannot be.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target);
/// The same for a row-major array.
Strides broadcast_strides(const Shape& shape, const Shape& target);

/// Drops axes of size 1 and merges neighbours that every operand steps through evenly. At least one axis remains.
void merge_axes(Shape& shape, std::span<Strides> operands);

/// Steps `index` to the next position in row-major order. Returns false, with `index` at zero, after the last.
inline bool next_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

inline int64_t offset_of(std::span<const int64_t> index, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

/// The offset of the element that is number `position` in row-major order.
inline int64_t offset_at(int64_t position, std::span<const int64_t> shape, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && position > 0; position /= shape[axis]) {
    offset += position % shape[axis] * strides[axis];
  }
  return offset;
}

/// A run of elements along the innermost merged axis. Element `i` of operand `k` is at `offsets[k] + i * steps[k]`.
struct StridedRow {
  std::span<const int64_t> offsets;
  std::span<const int64_t> steps;
  int64_t length;
};

/// Visits every position of `shape` in row-major order, a row at a time. `operands` is used as working space.
void for_each_row(Shape shape, std::span<Strides> operands, FunctionRef<void(const StridedRow&)> visit);

/// The same for the positions [begin, end) of a shape whose axes are merged. The first and last rows may be partial.
void for_each_row_in(const Shape& shape, std::span<const Strides> operands, int64_t begin, int64_t end,
                     FunctionRef<void(const StridedRow&)> visit);

/// Copies an array of `shape` between two layouts. Source strides may be zero or negative.
void copy_strided(const Shape& shape, size_t element_size, const void* source, const Strides& source_strides,
                  void* target, const Strides& target_strides);

}  // namespace ferrule
