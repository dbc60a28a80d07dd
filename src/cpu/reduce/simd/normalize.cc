// Softmax and normalization of one row.
#include <cmath>

#include "cpu/common/simd/fold.h"
#include "cpu/common/simd/kernels.h"
#include "cpu/common/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// It may pass over NaN, which reaches the sum all the same.
HWY_INLINE float largest(const float* x, int64_t count, float start) {
  const Vec each =
      fold_row(x, count, splat(start), [](Vec value) { return value; }, [](Vec a, Vec b) { return at_least(a, b); });
  return hn::GetLane(hn::MaxOfLanes(kFloats, each));
}

// Writes exp(x - max), and returns the sum of that.
HWY_INLINE float exponentiate(const float* x, int64_t count, float max, float* y) {
  constexpr int64_t kPiece = 128 * kLanes;  // Summing in pieces bounds the error on long rows.
  double result = 0;
  for (int64_t start = 0; start < count; start += kPiece) {
    Vec sum = zero();
    map_row(
        x + start, smaller(kPiece, count - start), y + start,
        [&](const auto& values) FERRULE_INLINED { return exp_of_negative(minus(values, max)); },
        [&](const auto& powers, auto lanes) FERRULE_INLINED { sum += lanes.or_else(total(powers), zero()); });
    result += sum_of_lanes(sum);
  }
  return static_cast<float>(result);
}

}  // namespace

void softmax(const float* x, int64_t count, float* y) {
  const float factor = 1 / exponentiate(x, count, largest(x, count, -kInfinity), y);
  scale_rows({y}, 1, count, &factor);
}

void log_softmax(const float* x, int64_t count, float* y) {
  const Vec max = splat(largest(x, count, -kInfinity));
  // The largest elements each add exactly 1, which would round the small terms away.
  const float peaks = sum_row(x, count, [&](Vec value) { return hn::IfThenElseZero(value - max == zero(), splat(1)); });
  const float rest = sum_row(x, count, [&](Vec value) {
    return hn::IfThenZeroElse(value - max == zero(), exp_of_negative(Vecs<1>{value - max}).each[0]);
  });
  const Vec log_sum = splat(::log1pf(peaks - 1 + rest));
  for_each_vector(count, [&](int64_t i, auto lanes) { lanes.store(lanes.load(x + i) - max - log_sum, y + i); });
}

// Each loop goes over all rows before the next begins, so that one row's slow sums across lanes overlap the next row.
void continue_softmax(MutableRows x, int64_t rows, int64_t cols, const OnlineSoftmax& state) {
  for (int64_t r = 0; r < rows; ++r) state.factors[r] = largest(x.data + r * x.stride, cols, state.maxima[r]);
  for_each_vector(rows, [&](int64_t r, auto lanes) {
    const Vec max = lanes.load(state.factors + r);
    const Vec factor = exp_of_negative(Vecs<1>{lanes.load(state.maxima + r) - max}).each[0];
    lanes.store(max, state.maxima + r);
    lanes.store(factor, state.factors + r);
  });
  for (int64_t r = 0; r < rows; ++r) {
    float* const row = x.data + r * x.stride;
    state.sums[r] = state.sums[r] * state.factors[r] + exponentiate(row, cols, state.maxima[r], row);
  }
}

void scale_rows(MutableRows x, int64_t rows, int64_t cols, const float* factors) {
  for (int64_t r = 0; r < rows; ++r) {
    const Vec factor = splat(factors[r]);
    float* const row = x.data + r * x.stride;
    for_each_vector(cols, [&](int64_t i, auto lanes) { lanes.store(lanes.load(row + i) * factor, row + i); });
  }
}

void normalize(const float* x, int64_t count, bool centered, float epsilon, const float* scale, const float* bias,
               int64_t step, float* y) {
  const auto size = static_cast<float>(count);
  const Vec mean = splat(centered ? sum_row(x, count, [](Vec value) { return value; }) / size : 0);
  const float variance = sum_row(x, count, [&](Vec value) { return (value - mean) * (value - mean); }) / size;
  const Vec factor = splat(1 / ::sqrtf(variance + epsilon));
  if (step == 0) {
    const Vec gain = factor * splat(*scale);
    const Vec offset = splat(bias ? *bias : 0);
    return for_each_vector(
        count, [&](int64_t i, auto lanes) { lanes.store(hn::MulAdd(lanes.load(x + i) - mean, gain, offset), y + i); });
  }
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Vec normal = (lanes.load(x + i) - mean) * factor;
    lanes.store(hn::MulAdd(normal, lanes.load(scale + i), bias ? lanes.load(bias + i) : zero()), y + i);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
