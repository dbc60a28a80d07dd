#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "cpu/common/simd/kernels.h"
#include "cpu/common/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// The rows that a block is to be taken as: one, if each operand's rows follow one another without a gap.
HWY_INLINE int64_t rows_to_walk(const PointwiseBlock& block, int arguments) {
  bool is_one_run = block.result.stride == block.cols;
  for (int i = 0; i < arguments; ++i) is_one_run &= block.arguments[i].stride == block.arguments[i].step * block.cols;
  return is_one_run ? smaller(block.rows, 1) : block.rows;
}

template <int kArguments, class Function>
HWY_NOINLINE void map_arguments(const PointwiseBlock& block, Function function) {
  // Copies, which the compiler knows that no store changes.
  int64_t rows = rows_to_walk(block, kArguments);
  const int64_t cols = rows == block.rows ? block.cols : block.rows * block.cols;
  MutableRows result{block.result.data, block.result.stride};
  PointwiseBlock::Argument arguments[kArguments];
  FERRULE_UNROLL for (int i = 0; i < kArguments; ++i) {
    arguments[i] = {block.arguments[i].data, block.arguments[i].stride, block.arguments[i].step};
  }
  for (; rows > 0; --rows, result.data += result.stride) {
    for_each_vector(cols, [&](int64_t col, auto lanes) FERRULE_INLINED {
      const auto argument = [&](int i) { return lanes.load(arguments[i].data + col * arguments[i].step); };
      if constexpr (kArguments == 1) lanes.store(function(argument(0)), result.data + col);
      if constexpr (kArguments == 2) lanes.store(function(argument(0), argument(1)), result.data + col);
      if constexpr (kArguments == 3) lanes.store(function(argument(0), argument(1), argument(2)), result.data + col);
    });
    FERRULE_UNROLL for (PointwiseBlock::Argument& argument : arguments) argument.data += argument.stride;
  }
}

template <class Function>
HWY_INLINE void map(const PointwiseBlock& block, Function function) {
  constexpr int kArguments = requires { function(zero()); } ? 1 : requires { function(zero(), zero()); } ? 2 : 3;
  map_arguments<kArguments>(block, function);
}

// For the functions of math.h.
template <class Function>
HWY_NOINLINE void map_interleaved(const PointwiseBlock& block, Function function) {
  const PointwiseBlock::Argument x = block.arguments[0];
  if (x.step == 0) return map(block, [&](Vec value) { return function(Vecs<1>{value}).each[0]; });
  const MutableRows y = block.result;
  const int64_t rows = rows_to_walk(block, 1);
  const int64_t cols = rows == block.rows ? block.cols : block.rows * block.cols;
  for (int64_t row = 0; row < rows; ++row) {
    map_row(x.data + row * x.stride, cols, y.data + row * y.stride, function, [](const auto&, auto) {});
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

// Highway's functions hold within a range, and may be undefined outside it. The C library serves those rare lanes.
template <class Fast, class Mask>
HWY_INLINE Vec patched(Fast fast, Mask holds, Vec x, float (*exact)(float), float harmless = 1) {
  const Vec result = fast(hn::IfThenElse(holds, x, splat(harmless)));
  if (HWY_LIKELY(hn::AllTrue(kFloats, holds))) return result;
  return hn::IfThenElse(holds, result, lane_by_lane(x, x, [&](float value, float) { return exact(value); }));
}

HWY_INLINE auto is_moderate_angle(Vec x) { return hn::Abs(x) < splat(39000); }
HWY_INLINE auto is_normal_and_positive(Vec x) { return hn::And(x >= splat(0x1p-126F), x < splat(kInfinity)); }

HWY_INLINE Vec logarithm(Vec x) {
  return patched([](Vec safe) { return hn::Log(kFloats, safe); }, is_normal_and_positive(x), x, ::logf);
}

HWY_INLINE Vec sine(Vec x) {
  return patched([](Vec safe) { return hn::Sin(kFloats, safe); }, is_moderate_angle(x), x, ::sinf);
}

HWY_INLINE Vec cosine(Vec x) {
  return patched([](Vec safe) { return hn::Cos(kFloats, safe); }, is_moderate_angle(x), x, ::cosf);
}

HWY_INLINE Vec tangent(Vec x) {
  // Without FMA, the reduced angle is not exact enough next to a pole.
  if constexpr (!HWY_NATIVE_FMA) return lane_by_lane(x, x, [](float value, float) { return ::tanf(value); });
  return patched([](Vec safe) { return hn::Sin(kFloats, safe) / hn::Cos(kFloats, safe); }, hn::Abs(x) < splat(128), x,
                 ::tanf);
}

HWY_INLINE Vec arcsine(Vec x) {
  return patched([](Vec safe) { return hn::Asin(kFloats, safe); }, hn::Abs(x) <= splat(1), x, ::asinf);
}

HWY_INLINE Vec arccosine(Vec x) {
  return patched([](Vec safe) { return hn::Acos(kFloats, safe); }, hn::Abs(x) <= splat(1), x, ::acosf);
}

HWY_INLINE Vec arctangent(Vec x) {
  return patched([](Vec safe) { return hn::Atan(kFloats, safe); }, hn::Abs(x) < splat(0x1p60F), x, ::atanf);
}

HWY_INLINE auto is_moderate_exponent(Vec x) { return hn::Abs(x) < splat(80); }

HWY_INLINE Vec exp_minus_one(Vec x) {
  // Below this the result rounds to -1.
  const Vec bounded = at_least(x, splat(-20));
  return patched([](Vec safe) { return hn::Expm1(kFloats, safe); }, is_moderate_exponent(bounded), bounded, ::expm1f);
}

HWY_INLINE Vec log_of_one_plus(Vec x) {
  return patched([](Vec safe) { return hn::Log1p(kFloats, safe); }, is_normal_and_positive(x + splat(1)), x, ::log1pf);
}

HWY_INLINE Vec hyperbolic_sine(Vec x) {
  return patched([](Vec safe) { return hn::Sinh(kFloats, safe); }, is_moderate_exponent(x), x, ::sinhf);
}

HWY_INLINE Vec hyperbolic_cosine(Vec x) {
  const auto mean_with_inverse = [](Vec safe) {
    const Vec power = hn::Exp(kFloats, safe);
    return splat(0.5F) * power + splat(0.5F) / power;
  };
  return patched(mean_with_inverse, is_moderate_exponent(x), x, ::coshf);
}

HWY_INLINE Vec hyperbolic_arcsine(Vec x) {
  return patched([](Vec safe) { return hn::Asinh(kFloats, safe); }, hn::Abs(x) < splat(0x1p60F), x, ::asinhf);
}

HWY_INLINE Vec hyperbolic_arccosine(Vec x) {
  return patched([](Vec safe) { return hn::Acosh(kFloats, safe); }, hn::And(x >= splat(1), x < splat(0x1p60F)), x,
                 ::acoshf);
}

HWY_INLINE Vec hyperbolic_arctangent(Vec x) {
  return patched([](Vec safe) { return hn::Atanh(kFloats, safe); }, hn::Abs(x) < splat(1), x, ::atanhf, 0);
}

HWY_INLINE Vec sign(Vec x) { return hn::IfThenElse(hn::Abs(x) > zero(), hn::CopySign(splat(1), x), hn::Abs(x)); }

// Ties go to even. Highway's scalar stand-in takes the float just below one half up to 1.
HWY_INLINE Vec rounded(Vec x) {
  if constexpr (kLanes > 1) return hn::Round(x);
  return lane_by_lane(x, x, [](float value, float) { return ::nearbyintf(value); });
}

HWY_INLINE Vec softplus(Vec x) {
  return at_least(x, zero()) + hn::Log1p(kFloats, exp_of_negative(Vecs<1>{hn::Neg(hn::Abs(x))}).each[0]);
}

template <class V>
HWY_INLINE V sigmoid(const V& x) {
  return zip([](Vec inverse) { return splat(1) / inverse; }, inverse_sigmoid(x));
}

template <class V>
HWY_INLINE V mish(const V& x) {
  // tanh(softplus(x)) is n / (n + 2), where n = e^x * (e^x + 2). From 20 on it rounds to 1.
  const Exponential<V> parts = exp2_of_product(clamped(x, -88.0F, 20.0F), kLog2OfE);
  const V e = times(parts.power_of_two, parts.near_one);
  const V n = times(e, plus(e, 2.0F));
  return times(x, over(n, plus(n, 2.0F)));
}

template <class V>
HWY_INLINE V gelu(const V& x) {
  const V curve = erf(times(x, 0.707106781F));
  const V half = times(x, 0.5F);
  return times_plus(half, curve, half);
}

// (1 + tanh(t)) / 2 is sigmoid(2t).
template <class V>
HWY_INLINE V gelu_tanh(const V& x) {
  constexpr float kLinear = 2 * 0.797884561F;
  return over(x, inverse_sigmoid(times(x, times_plus(times(x, x), kLinear * 0.044715F, kLinear))));
}

HWY_INLINE Vec elu(Vec x, float alpha) {
  const auto is_negative = x < zero();
  const Vec exponent = hn::IfThenElseZero(is_negative, at_least(x, splat(-80)));
  return hn::IfThenElse(is_negative, splat(alpha) * hn::Expm1(kFloats, exponent), x);
}

HWY_INLINE Vec hard_sigmoid(Vec x, float alpha, float beta) {
  return clamped(hn::MulAdd(x, splat(alpha), splat(beta)), 0, 1);
}

}  // namespace

void scale_and_shift(const PointwiseBlock& block) {
  map(block, [low = block.alpha, high = block.beta](Vec x, Vec factor, Vec addend) {
    return clamped(x * factor + addend, low, high);
  });
}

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
    case Opcode::kRound: return map(block, [](Vec x) { return rounded(x); });
    case Opcode::kExp: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return exp(x); });
    case Opcode::kLog: return map(block, [](Vec x) { return logarithm(x); });
    case Opcode::kSin: return map(block, [](Vec x) { return sine(x); });
    case Opcode::kCos: return map(block, [](Vec x) { return cosine(x); });
    case Opcode::kTan: return map(block, [](Vec x) { return tangent(x); });
    case Opcode::kAsin: return map(block, [](Vec x) { return arcsine(x); });
    case Opcode::kAcos: return map(block, [](Vec x) { return arccosine(x); });
    case Opcode::kAtan: return map(block, [](Vec x) { return arctangent(x); });
    case Opcode::kSinh: return map(block, [](Vec x) { return hyperbolic_sine(x); });
    case Opcode::kCosh: return map(block, [](Vec x) { return hyperbolic_cosine(x); });
    case Opcode::kAsinh: return map(block, [](Vec x) { return hyperbolic_arcsine(x); });
    case Opcode::kAcosh: return map(block, [](Vec x) { return hyperbolic_arccosine(x); });
    case Opcode::kAtanh: return map(block, [](Vec x) { return hyperbolic_arctangent(x); });
    case Opcode::kExpm1: return map(block, [](Vec x) { return exp_minus_one(x); });
    case Opcode::kLog1p: return map(block, [](Vec x) { return log_of_one_plus(x); });
    case Opcode::kSign: return map(block, [](Vec x) { return sign(x); });
    case Opcode::kErf: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return erf(x); });
    case Opcode::kTanh: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return tanh(x); });
    case Opcode::kSigmoid: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return sigmoid(x); });
    case Opcode::kSoftplus: return map(block, [](Vec x) { return softplus(x); });
    case Opcode::kMish: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return mish(x); });
    case Opcode::kGelu: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return gelu(x); });
    case Opcode::kGeluTanh: return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return gelu_tanh(x); });
    case Opcode::kSwish:
      if (alpha == 1)
        return map_interleaved(block, [](const auto& x) FERRULE_INLINED { return over(x, inverse_sigmoid(x)); });
      return map_interleaved(block,
                             [=](const auto& x) FERRULE_INLINED { return over(x, inverse_sigmoid(times(x, alpha))); });
    case Opcode::kHardSigmoid: return map(block, [=](Vec x) { return hard_sigmoid(x, alpha, beta); });
    case Opcode::kSoftsign: return map(block, [](Vec x) { return x / (splat(1) + hn::Abs(x)); });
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
