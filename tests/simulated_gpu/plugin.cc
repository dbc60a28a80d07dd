// With FERRULE_CUDA_PLUGIN naming this library, the device "cuda" is the simulated one.
#include "core/source_digest.h"
#include "ferrule/export.h"
#include "simulated_gpu/simulated_gpu.h"

extern "C" FERRULE_API const char* ferrule_gpu_source_digest() { return ferrule::source_digest().data(); }
extern "C" FERRULE_API ferrule::cuda::Gpu* ferrule_open_gpu() { return ferrule::cuda::make_simulated_gpu().release(); }
