// Convolution, for the quantized operators that are built on it.
#pragma once

#include "ops/kernel_context.h"
#include "ops/shape_context.h"

namespace ferrule {

/// Checks the shapes of input 0, the weights and the bias against the attributes, and sets that of the output.
void set_convolution_shape(ShapeContext& context, size_t weights_index, size_t bias_index);
/// All tensors have one type: float, double or int32. `bias` may be null.
void convolve(KernelContext& context, const Tensor& x, const Tensor& weights, const Tensor* bias, Tensor& y);

}  // namespace ferrule
