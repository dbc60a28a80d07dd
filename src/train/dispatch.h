// The one way in which an operator runs eagerly, and small helpers for writing with operators.
#pragma once

#include "core/check.h"
#include "core/strided.h"
#include "ferrule/operations.h"
#include "ops/inference.h"
#include "train/tape.h"

namespace ferrule::train {

/// Whether its results do not depend on the elements of its inputs, and so have no history.
bool ignores_elements(const OpDef& def);

/// Runs an operation, and adds it to the history and to the trace. An omitted input is undefined.
Tensors run(const Operation& operation, std::span<const Tensor> inputs, size_t num_outputs = 1);

/// A standard operator with one output.
Tensor op(std::string_view op_type, std::initializer_list<Tensor> inputs, Attributes attributes = {});
/// The same for one of ops/fused/gradients.h.
Tensor own_op(std::string_view op_type, std::initializer_list<Tensor> inputs, Attributes attributes = {});
Tensors own_ops(std::string_view op_type, std::span<const Tensor> inputs, Attributes attributes, size_t num_outputs);
/// Runs the operators that an operator is defined in, so that each records its own history.
Tensors run_expansion(const Operation& operation, std::span<const Tensor> inputs, size_t num_outputs,
                      Composites composites);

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
