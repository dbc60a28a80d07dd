// Tensors on the GPU, to and from other libraries. Those on the CPU go through NumPy.
#pragma once

#include <nanobind/nanobind.h>

#include "ferrule/tensor.h"

namespace ferrule::python {

/// Whether an object offers, by DLPack, a tensor on a CUDA device.
bool is_on_cuda(nanobind::handle object);
/// Shares its memory, once the work that makes it is done. It must be contiguous.
Tensor from_cuda_dlpack(nanobind::handle object);
/// The same for the input or output of a run. That waits for our own work by itself, so one of ours is taken as it is.
Tensor tensor_on_gpu(nanobind::handle object);
/// A capsule that shares a tensor's memory, once the work of the default stream is done. `stream` is the consumer's.
nanobind::object to_cuda_dlpack(const Tensor& tensor, intptr_t stream);

/// NumPy passes no bfloat16 through DLPack, so these two go by way of arrays of uint16. The first gives None for a
/// tensor of another type.
nanobind::object bfloat16_bits_of(nanobind::handle object);
nanobind::object bfloat16_capsule_of(nanobind::handle bits);

}  // namespace ferrule::python
