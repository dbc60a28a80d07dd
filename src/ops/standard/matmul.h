// MatMul, for Einsum and the quantized operators, which are built on it.
#pragma once

#include "ops/kernel_context.h"

namespace ferrule {

/// As NumPy's `matmul`: the leading axes broadcast, and a vector loses its axis.
Dims matmul_shape(const Dims& a, const Dims& b);
/// All three tensors have one type: float, double or an integer of 32 or 64 bits.
void matmul(const KernelContext& context, const Tensor& a, const Tensor& b, Tensor& y);

}  // namespace ferrule
