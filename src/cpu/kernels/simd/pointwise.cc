#include <hwy/contrib/math/math-inl.h>

#include "cpu/kernels/simd/kernels.h"
#include "cpu/kernels/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// The block comes by value, so that the compiler knows that no store changes it.
template <class Function>
HWY_NOINLINE void map(const PointwiseBlock block, Function function) {
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const result = block.result.data + row * block.result.stride;
    for_each_vector(block.cols, [&](int64_t col, auto lanes) __attribute__((always_inline)) {
      const auto argument = [&](int index) {
        const PointwiseBlock::Argument& source = block.arguments[index];
        return lanes.load(source.data + row * source.stride + col * source.step);
      };
      if constexpr (requires { function(zero()); }) {
        lanes.store(function(argument(0)), result + col);
      } else if constexpr (requires { function(zero(), zero()); }) {
        lanes.store(function(argument(0), argument(1)), result + col);
      } else {
        lanes.store(function(argument(0), argument(1), argument(2)), result + col);
      }
    });
  }
}

template <class Function>
HWY_INLINE Vec lane_by_lane(Vec a, Vec b, Function function) {
  float first[kLanes];
  float second[kLanes];
  Whole::store(a, first);
  Whole::store(b, second);
  for (int64_t i = 0; i < kLanes; ++i) first[i] = function(first[i], second[i]);
  return Whole::load(first);
}

// Highway's functions hold within a range. The C library serves the rare lanes outside it.
template <class Mask>
HWY_INLINE Vec patched(Vec fast, Mask holds, Vec x, float (*exact)(float)) {
  if (HWY_LIKELY(hn::AllTrue(kFloats, holds))) return fast;
  return hn::IfThenElse(holds, fast, lane_by_lane(x, x, [&](float value, float) { return exact(value); }));
}

HWY_INLINE auto is_moderate_angle(Vec x) { return hn::Abs(x) < splat(39000); }
HWY_INLINE auto is_normal_and_positive(Vec x) { return hn::And(x >= splat(0x1p-126F), x < splat(kInfinity)); }

HWY_INLINE Vec softplus(Vec x) {
  return at_least(x, zero()) + hn::Log1p(kFloats, exp_of_negative(hn::Neg(hn::Abs(x))));
}

HWY_INLINE Vec mish(Vec x) {
  // tanh(softplus(x)) is n / (n + 2), where n = e^x * (e^x + 2). From 20 on it rounds to 1.
  const Vec e = exp_in_range(clamped(x, -88, 20));
  const Vec n = e * (e + splat(2));
  return x * (n / (n + splat(2)));
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec half = x * splat(0.5F);
  return hn::MulAdd(half, erf(x * splat(0.707106781F)), half);
}

// (1 + tanh(t)) / 2 is sigmoid(2t).
HWY_INLINE Vec gelu_tanh(Vec x) {
  constexpr float kLinear = 2 * 0.797884561F;
  return times_sigmoid(x, x * hn::MulAdd(x * x, splat(kLinear * 0.044715F), splat(kLinear)));
}

HWY_INLINE Vec elu(Vec x, float alpha) {
  return hn::IfThenElse(x < zero(), splat(alpha) * hn::Expm1(kFloats, clamped(x, -80, 0)), x);
}

HWY_INLINE Vec hard_sigmoid(Vec x, float alpha, float beta) {
  return clamped(hn::MulAdd(x, splat(alpha), splat(beta)), 0, 1);
}

}  // namespace

void pointwise(const PointwiseBlock& block) {
  const float alpha = block.alpha;
  const float beta = block.beta;
  switch (block.opcode) {
    case Opcode::kCopy: return map(block, [](Vec x) { return x; });
    case Opcode::kAbs: return map(block, [](Vec x) { return hn::Abs(x); });
    case Opcode::kNeg: return map(block, [](Vec x) { return hn::Neg(x); });
    case Opcode::kSqrt: return map(block, [](Vec x) { return hn::Sqrt(x); });
    case Opcode::kReciprocal: return map(block, [](Vec x) { return splat(1) / x; });
    case Opcode::kFloor: return map(block, [](Vec x) { return hn::Floor(x); });
    case Opcode::kCeil: return map(block, [](Vec x) { return hn::Ceil(x); });
    case Opcode::kExp: return map(block, [](Vec x) { return exp(x); });
    case Opcode::kLog:
      return map(block, [](Vec x) { return patched(hn::Log(kFloats, x), is_normal_and_positive(x), x, ::logf); });
    case Opcode::kSin:
      return map(block, [](Vec x) { return patched(hn::Sin(kFloats, x), is_moderate_angle(x), x, ::sinf); });
    case Opcode::kCos:
      return map(block, [](Vec x) { return patched(hn::Cos(kFloats, x), is_moderate_angle(x), x, ::cosf); });
    case Opcode::kErf: return map(block, [](Vec x) { return erf(x); });
    case Opcode::kTanh: return map(block, [](Vec x) { return tanh(x); });
    case Opcode::kSigmoid: return map(block, [](Vec x) { return sigmoid(x); });
    case Opcode::kSoftplus: return map(block, [](Vec x) { return softplus(x); });
    case Opcode::kMish: return map(block, [](Vec x) { return mish(x); });
    case Opcode::kGelu: return map(block, [](Vec x) { return gelu(x); });
    case Opcode::kGeluTanh: return map(block, [](Vec x) { return gelu_tanh(x); });
    case Opcode::kSwish: return map(block, [=](Vec x) { return times_sigmoid(x, x * splat(alpha)); });
    case Opcode::kHardSigmoid: return map(block, [=](Vec x) { return hard_sigmoid(x, alpha, beta); });
    case Opcode::kHardSwish: return map(block, [](Vec x) { return x * hard_sigmoid(x, 1.0F / 6, 0.5F); });
    case Opcode::kElu: return map(block, [=](Vec x) { return splat(beta) * elu(x, alpha); });
    case Opcode::kClamp: return map(block, [=](Vec x) { return clamped(x, alpha, beta); });
    case Opcode::kAdd: return map(block, [](Vec a, Vec b) { return a + b; });
    case Opcode::kSub: return map(block, [](Vec a, Vec b) { return a - b; });
    case Opcode::kMul: return map(block, [](Vec a, Vec b) { return a * b; });
    case Opcode::kDiv: return map(block, [](Vec a, Vec b) { return a / b; });
    case Opcode::kMin: return map(block, [](Vec a, Vec b) { return minimum(a, b); });
    case Opcode::kMax: return map(block, [](Vec a, Vec b) { return maximum(a, b); });
    case Opcode::kPow: return map(block, [](Vec a, Vec b) { return lane_by_lane(a, b, ::powf); });
    case Opcode::kPRelu: return map(block, [](Vec x, Vec slope) { return hn::IfThenElse(x < zero(), x * slope, x); });
    case Opcode::kSelect:
      return map(block, [](Vec test, Vec a, Vec b) { return hn::IfThenElse(test == zero(), b, a); });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
