#pragma once

#include <cuda_runtime_api.h>

#include "cuda/gpu.h"

namespace ferrule::cuda {

/// `fault` is the flag that the kernel is to raise, as the device addresses it.
cudaError_t launch_kernel(const KernelLaunch& kernel, int* fault, cudaStream_t stream);

}  // namespace ferrule::cuda
