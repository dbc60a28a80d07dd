// Conversion between the numeric element types and bool.
#pragma once

#include <cstdint>

#include "core/narrow_float.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Converts as ONNX's Cast does: integers wrap, and floats become integers by truncation.
/// A float that no 64-bit integer holds saturates first, and NaN becomes 0.
void convert(const void* source, DataType from, void* target, DataType to, int64_t count, Rounding rounding = {});

/// A contiguous tensor of `type`. It is `tensor` itself if that already is one.
Tensor converted(const Tensor& tensor, DataType type, Rounding rounding = {});

/// A borrowed view of a contiguous complex tensor, with the real and imaginary parts on a new last axis. Any other
/// tensor is returned as it is.
Tensor as_real_parts(const Tensor& tensor);

/// The elements of a small tensor of any integer type, such as a shape or a list of axes.
SmallVector<int64_t> to_ints(const Tensor& tensor);

/// The only element of a tensor of any numeric type. Both throw if there is not exactly one.
int64_t to_int(const Tensor& tensor);
double to_double(const Tensor& tensor);

}  // namespace ferrule
