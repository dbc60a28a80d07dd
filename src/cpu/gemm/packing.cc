#include "cpu/gemm/packing.h"

#include <algorithm>

namespace ferrule::cpu {

void copy_rows(const SimdKernels& simd, Rows source, int64_t rows, int64_t cols, MutableRows target) {
  simd.pointwise({.rows = rows, .cols = cols, .arguments = {{source.data, source.stride}}, .result = target});
}

void pack_rows(const SimdKernels& simd, const MatrixOperand& matrix, int64_t rows, int64_t cols, float* packed,
               int64_t panel_stride) {
  if (matrix.col_step == 1) return simd.pack(matrix.rows(), rows, cols, packed, panel_stride);
  const int64_t width = simd.panel_width;
  for (int64_t col = 0; col < cols; col += width, packed += panel_stride) {
    const Rows source = matrix.from(0, col).rows();
    const int64_t count = std::min(width, cols - col);
    if (count < width) std::fill_n(packed, rows * width, 0.0F);
    if (matrix.row_stride == 1) {
      simd.transpose({source.data, matrix.col_step}, count, rows, {packed, width});
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < count; ++i) {
          packed[row * width + i] = source.data[row * source.stride + i * matrix.col_step];
        }
      }
    }
  }
}

void pack_filters(const SimdKernels& simd, const float* filters, int64_t count, int64_t channels, int64_t taps,
                  float* panel, float* spare) {
  const int64_t width = simd.panel_width;
  const int64_t depth = channels * taps;
  pack_matrix(simd, {.data = filters, .row_stride = 1, .col_step = depth}, depth, count, taps == 1 ? panel : spare);
  if (taps == 1) return;
  for (int64_t tap = 0; tap < taps; ++tap) {
    copy_rows(simd, {spare + tap * width, taps * width}, channels, width, {panel + tap * channels * width, width});
  }
}

}  // namespace ferrule::cpu
