#pragma once

#include "cpu/common/cores.h"

namespace ferrule::cpu {

/// The most that some threads of this machine can do in a second.
struct MachineLimits {
  double flops = 0;         ///< In float multiplications and additions on registers.
  double memory_bytes = 0;  ///< Read from beyond the caches.
};

/// Takes about half a second.
MachineLimits measure_limits(const Cores& cores);

}  // namespace ferrule::cpu
