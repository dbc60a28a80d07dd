// The layout of the right-hand matrix of a product: panels of `panel_width` columns, each with its rows side by side.
// The last panel is padded with zeros.
#pragma once

#include "core/integer_math.h"
#include "cpu/common/cores.h"
#include "cpu/elementwise/pointwise.h"

namespace ferrule::cpu {

/// The floats that a matrix takes when packed.
inline int64_t packed_size(const SimdKernels& simd, int64_t depth, int64_t cols) {
  return depth * round_up(cols, simd.panel_width);
}

void copy_rows(const SimdKernels& simd, Rows source, int64_t rows, int64_t cols, MutableRows target);

/// Packs `rows` rows of a matrix with any strides. `packed` points at the first of those rows in the first panel.
void pack_rows(const SimdKernels& simd, const MatrixOperand& matrix, int64_t rows, int64_t cols, float* packed,
               int64_t panel_stride);

/// Packs a whole matrix.
inline void pack_matrix(const SimdKernels& simd, const MatrixOperand& matrix, int64_t depth, int64_t cols,
                        float* packed) {
  pack_rows(simd, matrix, depth, cols, packed, depth * simd.panel_width);
}

/// Packs one panel from up to `panel_width` filters, each a contiguous [channels][taps], into rows of [taps][channels].
/// `spare` has room for a panel.
void pack_filters(const SimdKernels& simd, const float* filters, int64_t count, int64_t channels, int64_t taps,
                  float* panel, float* spare);

}  // namespace ferrule::cpu
