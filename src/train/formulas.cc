#include "train/formulas.h"

#include <algorithm>

#include "core/convert.h"
#include "train/trace.h"

namespace ferrule::train {

Tensor scalar_of(DataType type, double value) {
  Tensor scalar = Tensor::empty(type, {});
  convert(&value, DataType::kFloat64, scalar.mutable_data(), type, 1);
  return scalar;
}

Tensor filled(DataType type, const Shape& shape, double value, Device device) {
  // A trace sends its constants to where they are needed.
  return op("Expand", {scalar_of(type, value).to(Trace::active() ? Device() : device), ints(shape)});
}

Tensor with_shape(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return op("Reshape", {x, ints(shape)},
            std::ranges::count(shape, 0) > 0 ? Attributes{{"allowzero", 1}} : Attributes());
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  const int64_t added = x.rank() - std::ssize(shape);
  Axes axes;
  for (int64_t axis = 0; axis < x.rank() && added >= 0; ++axis) {
    if (x.dim(axis) != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  return with_shape(axes.empty() ? x : sum(x, axes, /*keepdim=*/true), shape);
}

Tensor along_channels(const Tensor& values, const Tensor& image) {
  Shape shape(std::max(image.rank() - 1, 1), 1);
  shape[0] = values.size();
  return with_shape(values, shape);
}

Axes axes_between(int64_t first, int64_t last) {
  Axes axes;
  for (int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Axes all_but_channels(const Tensor& image) {
  Axes axes = axes_between(2, image.rank());
  axes.push_back(0);
  return axes;
}

BatchStatistics::BatchStatistics(const Tensor& x) {
  const Axes others = all_but_channels(x);
  average = mean(x, others, /*keepdim=*/true);
  centered = x - average;
  variance = mean(square(centered), others, /*keepdim=*/true);
}

Tensor BatchStatistics::normalized(const Tensor& scale, const Tensor& offset, double epsilon) const {
  return centered * (along_channels(scale, centered) / sqrt(variance + epsilon)) + along_channels(offset, centered);
}

}  // namespace ferrule::train
