// A GPU on the host. It runs the kernels' own code over their whole grids, and the libraries' calls as their arguments
// are documented. It refuses what the real one would, as far as that is known.
#pragma once

#include <atomic>

#include "cuda/gpu.h"

namespace ferrule::cuda {

std::unique_ptr<Gpu> make_simulated_gpu();

/// How often its streams have recorded launches, and repeated them.
inline std::atomic<int> simulated_recordings{0};
inline std::atomic<int> simulated_replays{0};

void evaluate(const GemmCall& product);
void evaluate(const Convolution& convolution);
void evaluate(const Pooling& pooling);

}  // namespace ferrule::cuda
