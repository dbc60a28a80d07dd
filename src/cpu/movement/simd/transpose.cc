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

// From planes to pixels, as of the colours of a picture.
template <int kPlanes>
HWY_INLINE void interleave(Rows x, int64_t cols, float* y) {
  int64_t col = 0;
  for (; col + kLanes <= cols; col += kLanes) {
    const auto plane = [&](int i) { return Whole::load(x.data + i * x.stride + col); };
    if constexpr (kPlanes == 2) {
      hn::StoreInterleaved2(plane(0), plane(1), kFloats, y + 2 * col);
    } else {
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), kFloats, y + 3 * col);
    }
  }
  transpose_singly(x, 0, kPlanes, col, cols, {y, kPlanes});
}

template <int kPlanes>
HWY_INLINE void deinterleave(const float* x, int64_t rows, MutableRows y) {
  int64_t row = 0;
  for (; row + kLanes <= rows; row += kLanes) {
    Vec planes[kPlanes];
    if constexpr (kPlanes == 2) {
      hn::LoadInterleaved2(kFloats, x + 2 * row, planes[0], planes[1]);
    } else {
      hn::LoadInterleaved3(kFloats, x + 3 * row, planes[0], planes[1], planes[2]);
    }
    FERRULE_UNROLL for (int i = 0; i < kPlanes; ++i) Whole::store(planes[i], y.data + i * y.stride + row);
  }
  transpose_singly({x, kPlanes}, row, rows, 0, kPlanes, y);
}

}  // namespace

void transpose(Rows x, int64_t rows, int64_t cols, MutableRows y) {
  if (rows == 2 && y.stride == 2) return interleave<2>(x, cols, y.data);
  if (rows == 3 && y.stride == 3) return interleave<3>(x, cols, y.data);
  if (cols == 2 && x.stride == 2) return deinterleave<2>(x.data, rows, y);
  if (cols == 3 && x.stride == 3) return deinterleave<3>(x.data, rows, y);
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
