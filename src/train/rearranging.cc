#include <algorithm>

#include "backend/view.h"
#include "core/integer_math.h"
#include "train/formulas.h"

namespace ferrule {

using train::ints;
using train::op;

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (std::ranges::count(shape, -1) == 0) return train::with_shape(x, shape);
  // ONNX would take a 0 for the size that the axis has.
  check(std::ranges::count(shape, 0) == 0, "the -1 in the shape {} could stand for any size", shape);
  return op("Reshape", {x, ints(shape)});
}

Tensor view(const Tensor& x, const Shape& shape) {
  Tensor result = reshape(x, shape);
  check(x.size() == 0 || View{{}, x.type(), x.shape(), x.strides()}.reshaped(result.shape()),
        "a tensor of shape {} and strides {} has no view of shape {}; reshape makes a copy", x.shape(), x.strides(),
        shape);
  return result;
}

Tensor flatten(const Tensor& x, int64_t first_axis, int64_t last_axis) {
  if (x.rank() == 0) return reshape(x, {1});
  const size_t first = normalize_axis(first_axis, x.rank());
  const size_t end = normalize_axis(last_axis, x.rank()) + 1;
  check(first < end, "axis {} comes after axis {}", first_axis, last_axis);
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.push_back(size_between(x.shape(), first, end));
  shape.append(x.shape().begin() + end, x.shape().end());
  return reshape(x, shape);
}

Tensor expand_dims(const Tensor& x, int64_t axis) { return op("Unsqueeze", {x, ints({axis})}); }

Tensor squeeze(const Tensor& x, const Shape& axes) {
  Axes single;
  for (const int64_t axis : axes.empty() ? natural_order(x.rank()) : axes) {
    if (x.dim(axis) == 1) single.push_back(axis);
  }
  return single.empty() ? x : op("Squeeze", {x, ints(single)});
}

Tensor expand(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  // ONNX would also broadcast the other way, to a result of another shape.
  const int64_t added = std::ssize(shape) - x.rank();
  bool fits = added >= 0;
  for (int64_t axis = 0; fits && axis < std::ssize(shape); ++axis) {
    fits = axis < added ? shape[axis] >= 0
                        : shape[axis] == -1 || x.dim(axis - added) == 1 || x.dim(axis - added) == shape[axis];
  }
  check(fits, "a tensor of shape {} does not fit into {}", x.shape(), shape);
  Shape sizes = shape;
  std::ranges::replace(sizes, -1, 1);
  return op("Expand", {x, ints(sizes)});
}

Tensor permute(const Tensor& x, const Shape& order) {
  check(std::ssize(order) == x.rank(), "the order {} does not fit a tensor of shape {}", order, x.shape());
  Axes axes = order;
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  return axes == natural_order(axes.size()) ? x : op("Transpose", {x}, {{"perm", axes}});
}

Tensor transpose(const Tensor& x, int64_t axis, int64_t other_axis) {
  Axes order = natural_order(x.rank());
  std::swap(order[normalize_axis(axis, x.rank())], order[normalize_axis(other_axis, x.rank())]);
  return permute(x, order);
}

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  // Going backwards from before the first element, ONNX would still take that one.
  if (step < 0 && start < -x.dim(axis)) start = end = 0;
  return op("Slice", {x, ints({start}), ints({end}), ints({axis}), ints({step})});
}

Tensor select(const Tensor& x, int64_t axis, int64_t index) {
  check(index >= -x.dim(axis) && index < x.dim(axis), "index {} is out of range for axis {} of {}", index, axis,
        x.shape());
  return squeeze(slice(x, axis, index, index == -1 ? INT64_MAX : index + 1), {axis});
}

Tensor index_select(const Tensor& x, int64_t axis, const Tensor& indices) {
  return op("Gather", {x, indices}, {{"axis", axis}});
}

Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices) {
  return op("GatherElements", {x, indices}, {{"axis", axis}});
}

Tensor concat(const Tensors& parts, int64_t axis) {
  check(!parts.empty(), "there are no tensors to join");
  return train::run({.op_type = "Concat", .attributes = {{"axis", axis}}}, parts)[0];
}

Tensor stack(const Tensors& parts, int64_t axis) {
  Tensors raised = parts;
  for (Tensor& part : raised) part = expand_dims(part, axis);
  return concat(raised, axis);
}

Tensors split(const Tensor& x, const Shape& sizes, int64_t axis) {
  if (sizes.empty() && x.dim(axis) == 0) return {};
  return train::run({.op_type = "Split", .attributes = {{"axis", axis}}}, std::array{x, ints(sizes)}, sizes.size());
}

Tensors chunk(const Tensor& x, int64_t count, int64_t axis) {
  check(count > 0, "a tensor cannot be cut into {} parts", count);
  const int64_t size = ceil_div(x.dim(axis), std::min(count, x.dim(axis) + 1));
  Shape sizes{size};
  for (int64_t left = x.dim(axis) - size; left > 0; left -= size) sizes.push_back(std::min(size, left));
  return split(x, sizes, axis);
}

Tensors unbind(const Tensor& x, int64_t axis) {
  Tensors parts = split(x, Shape(x.dim(axis), 1), axis);
  for (Tensor& part : parts) part = squeeze(part, {axis});
  return parts;
}

}  // namespace ferrule
