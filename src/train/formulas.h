// Small helpers for writing layers and gradients with operators.
#pragma once

#include "train/dispatch.h"

namespace ferrule::train {

/// An int64 vector.
inline Tensor ints(const Shape& values) { return Tensor::of({std::ssize(values)}, values); }
Tensor scalar_of(DataType type, double value);
/// One value that stands for all elements, and so takes no memory.
Tensor filled(DataType type, const Shape& shape, double value, Device device);
/// As `reshape`, but without -1. It does nothing if the shape is right already.
Tensor with_shape(const Tensor& x, const Shape& shape);
/// Sums over the axes along which `shape` would be broadcast to that of `x`.
Tensor sum_to(const Tensor& x, const Shape& shape);
/// A vector as [size, 1, ...], which broadcasts along the channels of `image`.
Tensor along_channels(const Tensor& values, const Tensor& image);
/// The axes in [first, last).
Axes axes_between(int64_t first, int64_t last);
Axes all_but_channels(const Tensor& image);

/// The mean and the variance of each channel over a batch, with the rank of that.
struct BatchStatistics {
  explicit BatchStatistics(const Tensor& x);

  Tensor normalized(const Tensor& scale, const Tensor& offset, double epsilon) const;

  Tensor average;
  Tensor centered;
  Tensor variance;
};

}  // namespace ferrule::train
