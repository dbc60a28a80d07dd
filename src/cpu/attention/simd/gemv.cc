// The GEMVs of decoding, on a KV cache that is read where it lies, and the rotary embedding.
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// The matrix is usually in memory. Rows are fetched while earlier ones serve each vector in turn.
constexpr int64_t kRowsAhead = 16;

HWY_INLINE void prefetch_rows(Rows x, int64_t first, int64_t rows, int64_t cols) {
  for (int64_t r = first + kRowsAhead; r < first + kRowsAhead + rows; ++r) {
    for (int64_t col = 0; col < cols; col += 16) __builtin_prefetch(x.data + r * x.stride + col);
  }
}

template <int kRows>
HWY_INLINE void gemv_rows(Rows x, int64_t first, int64_t cols, Rows vectors, int64_t count, MutableRows y) {
  prefetch_rows(x, first, kRows, cols);
  const float* const rows = x.data + first * x.stride;
  for (int64_t v = 0; v < count; ++v) {
    Vec sums[kRows];
    FERRULE_UNROLL for (Vec& sum : sums) sum = zero();
    for_each_vector(cols, [&](int64_t col, auto lanes) FERRULE_INLINED {
      const Vec factors = lanes.load(vectors.data + v * vectors.stride + col);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r)
          accumulate(sums[r], lanes.load(rows + r * x.stride + col), factors);
    });
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) y.data[v * y.stride + first + r] = sum_of_lanes(sums[r]);
  }
}

template <int kRows>
HWY_INLINE void gemv_transposed_rows(Rows x, int64_t first, int64_t cols, Rows weights, int64_t count, MutableRows y) {
  prefetch_rows(x, first, kRows, cols);
  const float* const rows = x.data + first * x.stride;
  for (int64_t v = 0; v < count; ++v) {
    Vec factors[kRows];
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) factors[r] = splat(weights.data[v * weights.stride + first + r]);
    float* const target = y.data + v * y.stride;
    for_each_vector(cols, [&](int64_t col, auto lanes) FERRULE_INLINED {
      Vec sum = first == 0 ? zero() : lanes.load(target + col);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) accumulate(sum, lanes.load(rows + r * x.stride + col), factors[r]);
      lanes.store(sum, target + col);
    });
  }
}

constexpr int kRowsAtOnce = 4;

}  // namespace

void gemv(Rows x, int64_t rows, int64_t cols, Rows vectors, int64_t count, MutableRows y) {
  int64_t r = 0;
  for (; r + kRowsAtOnce <= rows; r += kRowsAtOnce) gemv_rows<kRowsAtOnce>(x, r, cols, vectors, count, y);
  for (; r < rows; ++r) gemv_rows<1>(x, r, cols, vectors, count, y);
}

void gemv_transposed(Rows x, int64_t rows, int64_t cols, Rows weights, int64_t count, MutableRows y) {
  int64_t r = 0;
  for (; r + kRowsAtOnce <= rows; r += kRowsAtOnce) gemv_transposed_rows<kRowsAtOnce>(x, r, cols, weights, count, y);
  for (; r < rows; ++r) gemv_transposed_rows<1>(x, r, cols, weights, count, y);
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
