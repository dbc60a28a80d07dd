// What attention does with one token's vectors, to matrices that are read where they lie.
#include "cpu/kernels/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <int kRows>
HWY_INLINE void dot_some_rows(Rows x, int64_t cols, const float* vector, float* y) {
  Vec sums[kRows];
  FERRULE_UNROLL for (Vec& sum : sums) sum = zero();
  for_each_vector(cols, [&](int64_t col, auto lanes) FERRULE_INLINED {
    const Vec factors = lanes.load(vector + col);
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r)
        accumulate(sums[r], lanes.load(x.data + r * x.stride + col), factors);
  });
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) y[r] = sum_of_lanes(sums[r]);
}

template <int kVectors, class Lanes>
HWY_INLINE void mix_some_columns(Rows x, int64_t rows, const float* weights, float* y, Lanes lanes) {
  Vec sums[kVectors];
  FERRULE_UNROLL for (Vec& sum : sums) sum = zero();
  for (int64_t r = 0; r < rows; ++r, x.data += x.stride) {
    const Vec weight = splat(weights[r]);
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[v], lanes.load(x.data + v * kLanes), weight);
  }
  FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) lanes.store(sums[v], y + v * kLanes);
}

}  // namespace

void dot_rows(Rows x, int64_t rows, int64_t cols, const float* vector, float* y) {
  constexpr int kRows = 4;
  int64_t r = 0;
  for (; r + kRows <= rows; r += kRows) dot_some_rows<kRows>({x.data + r * x.stride, x.stride}, cols, vector, y + r);
  for (; r < rows; ++r) dot_some_rows<1>({x.data + r * x.stride, x.stride}, cols, vector, y + r);
}

void mix_rows(Rows x, int64_t rows, int64_t cols, const float* weights, float* y) {
  int64_t col = 0;
  for (; col + 8 * kLanes <= cols; col += 8 * kLanes)
    mix_some_columns<8>({x.data + col, x.stride}, rows, weights, y + col, Whole());
  for (; col + 4 * kLanes <= cols; col += 4 * kLanes)
    mix_some_columns<4>({x.data + col, x.stride}, rows, weights, y + col, Whole());
  for_each_vector(cols - col, [&](int64_t i, auto lanes) FERRULE_INLINED {
    mix_some_columns<1>({x.data + col + i, x.stride}, rows, weights, y + col + i, lanes);
  });
}

void rotate_halves(const float* x, int64_t pairs, const float* cosines, const float* sines, float* y) {
  for_each_vector(pairs, [&](int64_t i, auto lanes) FERRULE_INLINED {
    const Vec real = lanes.load(x + i);
    const Vec imaginary = lanes.load(x + pairs + i);
    const Vec cosine = lanes.load(cosines + i);
    const Vec sine = lanes.load(sines + i);
    lanes.store(hn::NegMulAdd(sine, imaginary, cosine * real), y + i);
    lanes.store(hn::MulAdd(sine, real, cosine * imaginary), y + pairs + i);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
