#pragma once

#include <optional>

#include "core/strided.h"
#include "ferrule/data_type.h"

namespace ferrule {

/// A place in one of a plan's buffers, which get their memory only when the plan runs.
struct Address {
  int buffer = -1;
  int64_t offset = 0;  ///< In bytes.

  friend bool operator==(const Address&, const Address&) = default;
};

/// A tensor in a plan. Its shape is the one that ONNX gives it, and its strides say how it really lies. So a
/// convolution can leave its channels last, and a transpose or a slice need move nothing.
struct View {
  Address address{};
  DataType type = DataType::kUndefined;  ///< kUndefined for an input or output that is omitted.
  Shape shape{};
  Strides strides{};

  friend bool operator==(const View&, const View&) = default;

  bool exists() const { return type != DataType::kUndefined; }
  size_t rank() const { return shape.size(); }
  int64_t size() const { return element_count(shape); }
  int64_t byte_size() const { return size() * static_cast<int64_t>(element_size(type)); }
  bool is_contiguous() const { return is_row_major(shape, strides); }
  /// Whether the elements lie without gaps, with the axes in this order.
  bool lies_in(const Axes& order) const { return permuted(order).is_contiguous(); }
  /// Whether neighbours along an axis are neighbours in memory.
  bool is_dense_along(size_t axis) const { return shape[axis] == 1 || strides[axis] == 1; }
  /// The one stride that steps through the axes [first, last) in row-major order, if there is one.
  std::optional<int64_t> joint_stride(size_t first, size_t last) const;
  /// The same for all axes but the last of `order`.
  int64_t row_stride(const Axes& order) const { return permuted(order).joint_stride(0, rank() - 1).value(); }

  View permuted(const Axes& order) const;
  View broadcast(const Shape& target) const;
  /// A view of twice the rank that holds, in row-major order, the elements of `target`, whose sizes are multiples of
  /// these. It repeats either each element or the whole.
  View repeated(const Shape& target, bool each_element) const;
  /// `count` elements of an axis, from `start` on, `step` apart.
  View sliced(size_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// The same elements in row-major order under another shape, if strides can express that.
  std::optional<View> reshaped(const Shape& target) const;
};

/// The order in which an array of `shape` lies as `view` does, so that channels stay last. Ranks must agree.
Axes order_like(const View& view, const Shape& shape);
/// The natural order, with one axis moved to the end.
Axes order_with_last(size_t rank, size_t axis);
inline Axes channels_last(size_t rank) { return order_with_last(rank, 1); }

}  // namespace ferrule
