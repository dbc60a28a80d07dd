// A sliding window of any rank as tables of offsets, so that kernels need no loop over spatial axes.
#pragma once

#include "ops/kernel_context.h"
#include "ops/window.h"

namespace ferrule {

/// Where the taps of a run of output positions fall in one channel of the input. All three are counted row-major.
struct WindowTile {
  static constexpr int64_t kMostPositions = 64;

  int64_t first;  ///< The first output position.
  int64_t width;  ///< The number of positions.
  int64_t taps;
  std::span<const int64_t> offsets;  ///< [taps, width]

  /// Negative where the tap is outside the input.
  int64_t offset(int64_t tap, int64_t i) const { return offsets[tap * width + i]; }
};

/// Visits the tiles in order, on the calling thread.
void for_each_tile(KernelContext& context, const Window& window, FunctionRef<void(const WindowTile&)> visit);

}  // namespace ferrule
