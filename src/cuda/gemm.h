#pragma once

#include "cuda/epilogue.h"

namespace ferrule::cuda {

/// Emits `result = a b` for matrices whose leading axes broadcast to those of the result, which has dense rows. They
/// are multiplied in the type of `b`. With a fused epilogue, `b` is one matrix and the result is dense.
void emit_gemm(Binder& binder, TensorCores tensor_cores, View a, View b, const View& result,
               const Epilogue* epilogue = nullptr);

/// Emits the product of matrices and its epilogue, and returns that in the shape of the node's output. Before the
/// epilogue, the product has `shape`.
View emit_matmul(Binder& binder, const GemmPrecision& precision, const View& a, const View& b, const Shape& shape,
                 const Epilogue& epilogue);

/// The activations that cuBLASLt may fuse. Its GELU is the form with a tanh.
std::span<const Opcode> gemm_activations(TensorCores tensor_cores);

}  // namespace ferrule::cuda
