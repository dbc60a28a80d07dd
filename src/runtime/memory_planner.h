#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/step.h"

namespace ferrule {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

/// Aligned offsets at which no two lifetimes that overlap in time overlap in memory. The largest are placed first, each
/// in the smallest gap that holds it.
std::vector<int64_t> place_lifetimes(std::span<const Lifetime> lifetimes);

struct ArenaLayout {
  static constexpr int64_t kNotInArena = -1;

  std::vector<int64_t> offsets;  ///< For each buffer.
  int64_t bytes = 0;
};

/// Drops the steps whose results nothing uses, and finds room for the temporary buffers of the others.
ArenaLayout plan_arena(StepList& list);

}  // namespace ferrule
