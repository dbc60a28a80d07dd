#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/step.h"

namespace ferrule {

/// Memory that is in use from one wave to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  Device device{};
};

/// Aligned offsets at which no two lifetimes that overlap in time overlap in memory. The largest are placed first, each
/// in the smallest gap that holds it. `lifetimes` come in the order in which they begin.
std::vector<int64_t> place_lifetimes(std::span<const Lifetime> lifetimes);

struct ArenaLayout {
  struct Arena {
    Device device;
    int64_t bytes = 0;
  };
  struct Place {
    int buffer;
    int arena;
    int64_t offset;
  };

  SmallVector<Arena, 2> arenas{Arena()};  ///< The CPU's is the first.
  std::vector<Place> places;              ///< Of the temporary buffers.
  int widest_wave = 1;
};

/// Drops the steps whose results nothing uses, and finds room for the temporary buffers of the others.
///
/// Each step is a wave of its own. But `in_waves`, if all are on the CPU, each joins the first wave after those that
/// it depends on. No two buffers that are in use in one wave then share memory.
ArenaLayout plan_arena(StepList& list, bool in_waves = false);

}  // namespace ferrule
