#pragma once

#include "cuda/gpu.h"
#include "cuda/plugin/memory_pool.h"

namespace ferrule::cuda {

std::unique_ptr<GpuStream> make_gpu_stream(MemoryPool& pool, std::optional<void*> native_handle);

}  // namespace ferrule::cuda
