#pragma once

#include "backend/backend.h"

namespace ferrule::cuda {

/// Lowers nodes for a device whose queues are GpuQueues.
std::unique_ptr<Backend> make_cuda_backend(Device device, const AcceleratorOptions& options);

}  // namespace ferrule::cuda
