#pragma once

#include "cpu/lowering.h"
#include "ops/pointwise_program.h"

namespace ferrule::cpu {

/// Rows that would leave most of a vector empty. They are quicker to work on as columns, even after a transpose.
inline bool are_short_rows(int64_t count, int64_t length) { return length <= 6 && count >= 256; }

/// Emits `scale * reduce(x)` over the flagged axes, which stay with a size of 1. `x` must have elements.
View emit_reduction(Binder& binder, const SimdKernels& simd, const View& x, const SmallVector<bool>& reduced,
                    Reduction reduction, float scale);

/// Flags for the axes of an image that follow its channels.
SmallVector<bool> spatial_axes(size_t rank);

/// exp(a - b), which cannot overflow where b is the largest of the a.
PointwiseProgram exp_of_difference();

}  // namespace ferrule::cpu
