#pragma once

#include "ferrule/operations.h"

namespace ferrule::train {

/// Where the process's sequence of random numbers stands, as two uint64: the seed, and how many have been drawn.
Tensor random_state();
void set_random_state(const Tensor& state);

/// Each element is 0 with that probability, and otherwise `value`.
Tensor random_mask(const Shape& shape, double probability, double value, const TensorOptions& options);
/// Takes a number from the process's sequence.
uint64_t random_seed();
/// The numbers below `count` in the order that a seed stands for.
Tensor permutation(int64_t count, uint64_t seed);

}  // namespace ferrule::train
