#pragma once

#include "cpu/lowering.h"

namespace ferrule::cpu {

/// Emits `scale * reduce(x)` over the flagged axes, which stay with a size of 1. `x` must have elements.
View emit_reduction(Binder& binder, const SimdKernels& simd, const View& x, const SmallVector<bool>& reduced,
                    Reduction reduction, float scale);

/// Flags for the axes of an image that follow its channels.
SmallVector<bool> spatial_axes(size_t rank);

}  // namespace ferrule::cpu
