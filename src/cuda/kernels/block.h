// Kernels in which the threads of a block work on one row together. Every thread makes the same calls of the Block:
//
//   for_each(count, body)                     shares out body(i), and waits for all of it
//   reduce(count, identity, value, combine)   combines value(i) in an order that only `count` decides, for all threads
//   scratch()                                 the block's shared memory, if the kernel has `scratch_bytes()`
//
// A kernel has either a constant `kLanes`, or a `row_length()` from which their number follows.
#pragma once

#include <cstddef>

#include "cuda/kernels/array.h"

namespace ferrule::cuda {

/// The threads of a block.
inline constexpr int kFewLanes = 32;
inline constexpr int kManyLanes = 256;
/// Every GPU gives a block 48 KiB unasked, of which the reductions take a little.
inline constexpr int64_t kMostScratchBytes = 46 << 10;

template <class Kernel>
concept WorksOnRows = requires(Kernel kernel) { kernel.rows(); };
template <class Kernel>
concept HasFixedLanes = requires { Kernel::kLanes; };

template <WorksOnRows Kernel>
int lanes_of(const Kernel& kernel) {
  if constexpr (HasFixedLanes<Kernel>) {
    return Kernel::kLanes;
  } else {
    return kernel.row_length() <= 2 * kFewLanes ? kFewLanes : kManyLanes;
  }
}

template <WorksOnRows Kernel>
int64_t scratch_bytes_of(const Kernel& kernel) {
  if constexpr (requires { kernel.scratch_bytes(); }) {
    return kernel.scratch_bytes();
  } else {
    return 0;
  }
}

template <class Block, class Value>
FERRULE_ON_ANY_DEVICE float sum_over(const Block& block, int64_t count, Value value) {
  return block.reduce(count, 0.0F, value, [](float a, float b) { return a + b; });
}

template <class Block, class Value>
FERRULE_ON_ANY_DEVICE float maximum_over(const Block& block, int64_t count, Value value) {
  return block.reduce(count, -kFloatInfinity, value, [](float a, float b) { return larger(a, b); });
}

/// Four floats, which a thread loads at once.
struct alignas(16) Quad {
  static constexpr int kSize = 4;

  float values[kSize];

  FERRULE_ON_ANY_DEVICE void add_scaled(const Quad other, float factor) {
    FERRULE_UNROLL
    for (int i = 0; i < kSize; ++i) values[i] += other.values[i] * factor;
  }
};

}  // namespace ferrule::cuda
