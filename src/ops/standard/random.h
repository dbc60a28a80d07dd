#pragma once

#include <cstdint>

namespace ferrule {

/// From now on, random nodes that have no seed of their own take one from a sequence that starts here.
void seed_random_operators(uint32_t seed);

}  // namespace ferrule
