#include "backend/view.h"

namespace ferrule {

std::optional<int64_t> View::joint_stride(size_t first, size_t last) const {
  int64_t stride = 0;
  int64_t count = 1;
  for (size_t axis = last; axis-- > first;) {
    if (shape[axis] == 1) continue;
    if (count == 1) stride = strides[axis];
    if (strides[axis] != stride * count) return std::nullopt;
    count *= shape[axis];
  }
  return stride;
}

View View::permuted(const Axes& order) const {
  return {address, type, ferrule::permuted(shape, order), ferrule::permuted(strides, order)};
}

View View::broadcast(const Shape& target) const {
  return {address, type, target, broadcast_strides(shape, strides, target)};
}

View View::repeated(const Shape& target, bool each_element) const {
  View result{.address = address, .type = type};
  for (size_t axis = 0; axis < rank(); ++axis) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
    result.shape.insert(result.shape.end() - (each_element ? 0 : 1), target[axis] / shape[axis]);
    result.strides.insert(result.strides.end() - (each_element ? 0 : 1), 0);
  }
  return result;
}

View View::sliced(size_t axis, int64_t start, int64_t count, int64_t step) const {
  View part = *this;
  part.shape[axis] = count;
  if (count > 0) part.address.offset += start * strides[axis] * static_cast<int64_t>(element_size(type));
  if (count > 1) part.strides[axis] *= step;
  return part;
}

std::optional<View> View::reshaped(const Shape& target) const {
  View result{address, type, target, row_major_strides(target)};
  if (is_contiguous()) return result;
  // Pairs off the shortest runs of axes that hold the same number of elements, from the innermost outward.
  size_t old_end = rank();
  for (size_t new_end = target.size(); new_end > 0;) {
    size_t old_first = old_end;
    size_t new_first = new_end - 1;
    for (int64_t old_count = 1, new_count = target[new_first]; old_count != new_count;) {
      old_count < new_count ? old_count *= shape[--old_first] : new_count *= target[--new_first];
    }
    std::optional<int64_t> stride = joint_stride(old_first, old_end);
    if (!stride) return std::nullopt;
    for (; new_end > new_first; *stride *= target[new_end]) result.strides[--new_end] = *stride;
    old_end = old_first;
  }
  return result;
}

Axes order_like(const View& view, const Shape& shape) {
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1) return natural_order(view.rank());
  }
  // An axis of size 1 does not show where it lies, so if it grows, the others must.
  const bool has_channels_last = view.rank() > 2 && view.shape[1] > 1 && view.strides[1] == 1 && !view.is_contiguous();
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 && shape[axis] > 1) {
      return has_channels_last ? channels_last(view.rank()) : natural_order(view.rank());
    }
  }
  return memory_order(view.shape, view.strides);
}

Axes order_with_last(size_t rank, size_t axis) {
  Axes order = natural_order(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

}  // namespace ferrule
