#pragma once

#include "cuda/plugin/libraries.h"
#include "cuda/plugin/memory_pool.h"

namespace ferrule::cuda {

/// What the streams of one GPU share. It lasts until the process ends.
struct SharedByStreams {
  SharedByStreams(int ordinal, int capability) : ordinal(ordinal), pool(ordinal), libraries(capability) {}

  int ordinal;
  MemoryPool pool;
  Libraries libraries;
};

std::unique_ptr<GpuStream> make_gpu_stream(SharedByStreams& gpu, std::optional<void*> native_handle);

}  // namespace ferrule::cuda
