#include "core/strided.h"

#include <cstring>
#include <numeric>

#include "core/data_type.h"

namespace ferrule {

int64_t element_count(std::span<const int64_t> shape) {
  // Sizes beside a zero are checked too, so that no partial product of a valid shape overflows.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorCode::kInvalidArgument, "the shape {} has a negative size", to_string(Shape(shape)));
    empty |= size == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product)) {
      fail(ErrorCode::kInvalidArgument, "the shape {} has too many elements to count", to_string(Shape(shape)));
    }
  }
  return empty ? 0 : product;
}

std::string to_string(const Shape& shape) { return "[" + join(shape, ",") + "]"; }

Axes natural_order(size_t rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  check(axis >= -count && axis < count, "axis {} is out of range for rank {}", axis, count);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

int64_t size_between(const Shape& shape, size_t first, size_t last) {
  return element_count({shape.data() + first, last - first});
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  if (std::ranges::find(shape, 0) != shape.end()) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Shape permuted(const Shape& values, const Axes& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Axes memory_order(const Shape& shape, const Strides& strides) {
  Axes order = natural_order(shape.size());
  const auto reach = [&](int64_t axis) { return shape[axis] == 1 ? INT64_MAX : std::abs(strides[axis]); };
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return reach(a) != reach(b) ? reach(a) > reach(b) : a < b; });
  return order;
}

Strides strides_in_order(const Shape& shape, const Axes& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return strides;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  check(shape.size() <= target.size(), "cannot broadcast {} to {}", shape, target);
  Strides result(target.size(), 0);
  const size_t lead = target.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    check(shape[axis] == 1 || shape[axis] == target[lead + axis], "cannot broadcast {} to {}", shape, target);
    if (shape[axis] != 1) result[lead + axis] = strides[axis];
  }
  return result;
}

Strides broadcast_strides(const Shape& shape, const Shape& target) {
  return broadcast_strides(shape, row_major_strides(shape), target);
}

void merge_axes(Shape& shape, std::span<Strides> operands) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool continues_last = kept > 0 && std::ranges::all_of(operands, [&](const Strides& strides) {
                                  return strides[kept - 1] == strides[axis] * shape[axis];
                                });
    if (continues_last) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Strides& strides : operands) strides[kept - 1] = strides[axis];
  }
  shape.resize(kept);
  for (Strides& strides : operands) strides.resize(kept);
  if (kept == 0) {
    shape.push_back(1);
    for (Strides& strides : operands) strides.push_back(1);
  }
}

void for_each_row_in(const Shape& shape, std::span<const Strides> operands, int64_t begin, int64_t end,
                     FunctionRef<void(const StridedRow&)> visit) {
  const int64_t width = shape.back();
  Shape index(shape.size() - 1);
  for (int64_t axis = std::ssize(index), row = begin / width; axis-- > 0; row /= shape[axis])
    index[axis] = row % shape[axis];
  Strides offsets(operands.size());
  Strides steps;
  for (const Strides& strides : operands) steps.push_back(strides.back());
  for (int64_t col = begin % width; begin < end; begin += width - col, col = 0, next_index(index, shape)) {
    for (size_t k = 0; k < operands.size(); ++k) offsets[k] = offset_of(index, operands[k]) + col * steps[k];
    visit({offsets, steps, std::min(width - col, end - begin)});
  }
}

void for_each_row(Shape shape, std::span<Strides> operands, FunctionRef<void(const StridedRow&)> visit) {
  const int64_t count = element_count(shape);
  if (count == 0) return;
  merge_axes(shape, operands);
  for_each_row_in(shape, operands, 0, count, visit);
}

void copy_strided(const Shape& shape, size_t element_size, const void* source, const Strides& source_strides,
                  void* target, const Strides& target_strides) {
  std::array operands{source_strides, target_strides};
  dispatch_by_size(element_size, [&]<class T> {
    for_each_row(shape, operands, [&](const StridedRow& row) {
      const T* from = static_cast<const T*>(source) + row.offsets[0];
      T* to = static_cast<T*>(target) + row.offsets[1];
      const int64_t from_step = row.steps[0];
      const int64_t to_step = row.steps[1];
      const int64_t length = row.length;
      if (from_step == 1 && to_step == 1) {
        std::memcpy(to, from, static_cast<size_t>(length) * sizeof(T));
      } else {
        for (int64_t i = 0; i < length; ++i) to[i * to_step] = from[i * from_step];
      }
    });
  });
}

}  // namespace ferrule
