// Softmax and normalization of one row.
#include "cpu/kernels/simd/fold.h"
#include "cpu/kernels/simd/kernels.h"
#include "cpu/kernels/simd/math.h"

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
  double total = 0;
  for (int64_t start = 0; start < count; start += kPiece) {
    Vec sum = zero();
    for_each_vector(smaller(kPiece, count - start), [&](int64_t i, auto lanes) {
      const Vec power = exp_of_negative(lanes.load(x + start + i) - splat(max));
      lanes.store(power, y + start + i);
      sum += lanes.or_else(power, zero());
    });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

}  // namespace

void softmax(const float* x, int64_t count, float* y) {
  const Vec factor = splat(1 / exponentiate(x, count, largest(x, count, -kInfinity), y));
  for_each_vector(count, [&](int64_t i, auto lanes) { lanes.store(lanes.load(y + i) * factor, y + i); });
}

void log_softmax(const float* x, int64_t count, float* y) {
  const Vec max = splat(largest(x, count, -kInfinity));
  const Vec log_sum = splat(::logf(sum_row(x, count, [&](Vec value) { return exp_of_negative(value - max); })));
  for_each_vector(count, [&](int64_t i, auto lanes) { lanes.store(lanes.load(x + i) - max - log_sum, y + i); });
}

float continue_softmax(float* x, int64_t count, RunningSoftmax& state) {
  const float max = largest(x, count, state.max);
  // While all is masked out there is nothing to subtract, and infinity minus itself would be NaN.
  const float offset = max == -kInfinity ? 0 : max;
  const float factor = hn::GetLane(exp_of_negative(splat(state.max - offset)));
  state.sum = state.sum * factor + exponentiate(x, count, offset, x);
  state.max = max;
  return factor;
}

void normalize(const float* x, int64_t count, bool centered, float epsilon, const float* scale, const float* bias,
               float* y) {
  const auto size = static_cast<float>(count);
  const Vec mean = splat(centered ? sum_row(x, count, [](Vec value) { return value; }) / size : 0);
  const float variance = sum_row(x, count, [&](Vec value) { return (value - mean) * (value - mean); }) / size;
  const Vec factor = splat(1 / ::sqrtf(variance + epsilon));
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Vec normal = (lanes.load(x + i) - mean) * factor;
    lanes.store(hn::MulAdd(normal, lanes.load(scale + i), bias ? lanes.load(bias + i) : zero()), y + i);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
