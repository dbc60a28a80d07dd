#include "core/optimizer_step.h"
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

}  // namespace ferrule::cpu::FERRULE_ISA
