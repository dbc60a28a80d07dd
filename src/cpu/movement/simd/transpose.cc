#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Four lanes can be shuffled cheaply on every instruction set.
constexpr int64_t kSide = 4;

HWY_INLINE void transpose_singly(Rows x, int64_t first_row, int64_t end_row, int64_t first_col, int64_t end_col,
                                 MutableRows y) {
  for (int64_t col = first_col; col < end_col; ++col) {
    for (int64_t row = first_row; row < end_row; ++row) {
      __builtin_memcpy(y.data + col * y.stride + row, x.data + row * x.stride + col, sizeof(float));
    }
  }
}

HWY_INLINE void transpose_square(Rows x, int64_t row, int64_t col, MutableRows y) {
#if HWY_TARGET == HWY_SCALAR
  transpose_singly(x, row, row + kSide, col, col + kSide, y);
#else
  const hn::FixedTag<float, kSide> four;
  const auto line = [&](int i) { return hn::LoadU(four, x.data + (row + i) * x.stride + col); };
  const auto put = [&](int i, auto value) { hn::StoreU(value, four, y.data + (col + i) * y.stride + row); };
  const auto low_even = hn::InterleaveLower(four, line(0), line(2));
  const auto low_odd = hn::InterleaveLower(four, line(1), line(3));
  const auto high_even = hn::InterleaveUpper(four, line(0), line(2));
  const auto high_odd = hn::InterleaveUpper(four, line(1), line(3));
  put(0, hn::InterleaveLower(four, low_even, low_odd));
  put(1, hn::InterleaveUpper(four, low_even, low_odd));
  put(2, hn::InterleaveLower(four, high_even, high_odd));
  put(3, hn::InterleaveUpper(four, high_even, high_odd));
#endif
}

// The colours of a picture, from planes to pixels.
HWY_INLINE void interleave_three(Rows x, int64_t cols, float* y) {
  int64_t col = 0;
  for (; col + kLanes <= cols; col += kLanes) {
    const auto plane = [&](int i) { return Whole::load(x.data + i * x.stride + col); };
    hn::StoreInterleaved3(plane(0), plane(1), plane(2), kFloats, y + 3 * col);
  }
  transpose_singly(x, 0, 3, col, cols, {y, 3});
}

}  // namespace

void transpose(Rows x, int64_t rows, int64_t cols, MutableRows y) {
  if (rows == 3 && y.stride == 3) return interleave_three(x, cols, y.data);
  constexpr int64_t kBand = 16;  // Rows at a time, so that whole cache lines are written.
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_cols = cols - cols % kSide;
  for (int64_t band = 0; band < whole_rows; band += kBand) {
    const int64_t end = smaller(band + kBand, whole_rows);
    for (int64_t col = 0; col < whole_cols; col += kSide) {
      for (int64_t row = band; row < end; row += kSide) transpose_square(x, row, col, y);
    }
    transpose_singly(x, band, end, whole_cols, cols, y);
  }
  for (int64_t row = whole_rows; row < rows; ++row) transpose_singly(x, row, row + 1, 0, cols, y);
}

}  // namespace ferrule::cpu::FERRULE_ISA
