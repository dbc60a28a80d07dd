#include <cmath>
#include <initializer_list>

#include "core/optimizer_step.h"
#include "cpu/common/simd/fold.h"
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

using Rule = OptimizerStep::Rule;

// The compiler makes vectors of this. The step is a copy, which it knows that no store changes.
template <class T, Rule kRule>
HWY_NOINLINE void step_elements(const OptimizerStep step, int64_t begin,
                                int64_t end) {  // NOLINT(performance-unnecessary-value-param)
  T* __restrict const parameter = static_cast<T*>(step.parameter);
  const T* __restrict const gradient = static_cast<const T*>(step.gradient);
  T* __restrict const mean = static_cast<T*>(step.mean);
  T* __restrict const squares = static_cast<T*>(step.squares);
  for (int64_t i = begin; i < end; ++i) step_element<T, kRule>(step, parameter, gradient, mean, squares, i);
}

template <class T>
void step_by_rule(const OptimizerStep& step, int64_t begin, int64_t end) {
  switch (step.rule) {
    case Rule::kPlain: return step_elements<T, Rule::kPlain>(step, begin, end);
    case Rule::kMomentum: return step_elements<T, Rule::kMomentum>(step, begin, end);
    case Rule::kAdagrad: return step_elements<T, Rule::kAdagrad>(step, begin, end);
    case Rule::kAdam: return step_elements<T, Rule::kAdam>(step, begin, end);
  }
}

// Each is given the function's result.
HWY_INLINE Vec sigmoid_slope(Vec y) { return hn::NegMulAdd(y, y, y); }
HWY_INLINE Vec tanh_slope(Vec y) { return hn::NegMulAdd(y, y, splat(1)); }

}  // namespace

void optimize(const OptimizerStep& step, int64_t begin, int64_t end) {
  step.is_double ? step_by_rule<double>(step, begin, end) : step_by_rule<float>(step, begin, end);
}

void add_at_maxima(const float* const* x, float* const* sums, int64_t rows, int64_t cols, const float* addends) {
  for_each_vector(cols, [&](int64_t col, auto lanes) {
    Vec best = lanes.load(x[0] + col);
    Vec best_row = zero();
    for (int64_t r = 1; r < rows; ++r) {
      const Vec value = lanes.load(x[r] + col);
      const auto wins = hn::Or(value > best, hn::Not(value == value));
      best = hn::IfThenElse(wins, value, best);
      best_row = hn::IfThenElse(wins, splat(static_cast<float>(r)), best_row);
    }
    const Vec addend = lanes.load(addends + col);
    for (int64_t r = 0; r < rows; ++r) {
      const Vec share = hn::IfThenElseZero(best_row == splat(static_cast<float>(r)), addend);
      lanes.store(lanes.load(sums[r] + col) + share, sums[r] + col);
    }
  });
}

void add_products(Rows a, Rows b, int64_t rows, int64_t cols, float* sums) {
  for_each_vector(cols, [&](int64_t col, auto lanes) {
    const auto add_row = [&](int64_t r, Vec sum) FERRULE_INLINED {
      return hn::MulAdd(lanes.load(a.data + r * a.stride + col), lanes.load(b.data + r * b.stride + col), sum);
    };
    Vec even = zero();
    Vec odd = zero();
    for (int64_t r = 0; r + 1 < rows; r += 2) {
      even = add_row(r, even);
      odd = add_row(r + 1, odd);
    }
    if (rows % 2 == 1) even = add_row(rows - 1, even);
    lanes.store(lanes.load(sums + col) + even + odd, sums + col);
  });
}

void softmax_gradient(const float* y, int64_t count, float scale, float* gradient) {
  Vec products = zero();
  for_each_vector(count, [&](int64_t i, auto lanes) {
    products += lanes.or_else(lanes.load(y + i) * lanes.load(gradient + i), zero());
  });
  const Vec mean = splat(sum_of_lanes(products));
  for_each_vector(count, [&](int64_t i, auto lanes) {
    lanes.store((lanes.load(gradient + i) - mean) * lanes.load(y + i) * splat(scale), gradient + i);
  });
}

void normalize_gradient(const float* x, const float* gradient, int64_t count, bool centered, float epsilon,
                        const float* scale, float* of_x, float* of_scale) {
  const auto size = static_cast<float>(count);
  const Vec mean = splat(centered ? sum_row(x, count, [](Vec value) { return value; }) / size : 0);
  const float variance = sum_row(x, count, [&](Vec value) { return (value - mean) * (value - mean); }) / size;
  const Vec factor = splat(1 / ::sqrtf(variance + epsilon));
  Vec sums = zero();
  Vec products = zero();
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Vec given = lanes.load(gradient + i);
    const Vec product = given * (lanes.load(x + i) - mean) * factor;
    lanes.store(lanes.load(of_scale + i) + product, of_scale + i);
    sums += lanes.or_else(given * lanes.load(scale + i), zero());
    products += lanes.or_else(product * lanes.load(scale + i), zero());
  });
  const Vec offset = splat(centered ? sum_of_lanes(sums) / size : 0);
  const Vec slope = splat(sum_of_lanes(products) / size) * factor;
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Vec scaled = lanes.load(gradient + i) * lanes.load(scale + i);
    lanes.store(hn::NegMulAdd(lanes.load(x + i) - mean, slope, scaled - offset) * factor, of_x + i);
  });
}

void lstm_gradient(const float* saved, int64_t hidden, const float* of_state, float* of_cell, float* of_gates) {
  for_each_vector(hidden, [&](int64_t i, auto lanes) {
    const auto load = [&](int64_t vector) FERRULE_INLINED { return lanes.load(saved + vector * hidden + i); };
    const Vec input = load(0);
    const Vec output = load(1);
    const Vec forget = load(2);
    const Vec candidate = load(3);
    const Vec squashed = load(5);
    const Vec state = lanes.load(of_state + i);
    const Vec cell = hn::MulAdd(state * output, tanh_slope(squashed), lanes.load(of_cell + i));
    lanes.store(cell * candidate * sigmoid_slope(input), of_gates + i);
    lanes.store(state * squashed * sigmoid_slope(output), of_gates + hidden + i);
    lanes.store(cell * load(4) * sigmoid_slope(forget), of_gates + 2 * hidden + i);
    lanes.store(cell * input * tanh_slope(candidate), of_gates + 3 * hidden + i);
    lanes.store(cell * forget, of_cell + i);
  });
}

void gru_gradient(const float* saved, int64_t hidden, float* of_state, float* of_gates, float* of_products) {
  for_each_vector(hidden, [&](int64_t i, auto lanes) {
    const auto load = [&](int64_t vector) FERRULE_INLINED { return lanes.load(saved + vector * hidden + i); };
    const Vec update = load(0);
    const Vec reset = load(1);
    const Vec candidate = load(3);
    const Vec state = lanes.load(of_state + i);
    const Vec of_candidate = state * (splat(1) - update) * tanh_slope(candidate);
    for (float* const target : {of_gates, of_products}) {
      lanes.store(state * (load(4) - candidate) * sigmoid_slope(update), target + i);
      lanes.store(of_candidate * load(2) * sigmoid_slope(reset), target + hidden + i);
    }
    lanes.store(of_candidate, of_gates + 2 * hidden + i);
    lanes.store(of_candidate * reset, of_products + 2 * hidden + i);
    lanes.store(state * update, of_state + i);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
