// Elementary functions on vectors, good to a few units in the last place. They keep NaN, and handle infinities.
// The coefficients are minimax fits of the relative error over the ranges named.
#pragma once

#include "cpu/kernels/simd/vector.h"

namespace ferrule::cpu::FERRULE_ISA {

/// The coefficients start at the highest power.
template <class... Coefficients>
HWY_INLINE Vec polynomial(Vec x, float highest, Coefficients... lower) {
  Vec sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(lower))), ...);
  return sum;
}

/// `exp(x) * 2^kShift` for `x` whose result has a normal exponent. One below the least gives exactly 0.
template <int kShift = 0>
HWY_INLINE Vec exp_in_range(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits, here with the exponent's bias added.
  const Vec rounder = splat(12582912.0F + 127 + kShift);
  const Vec biased = hn::MulAdd(x, splat(1.442695041F), rounder);
  const Vec twos = biased - rounder;
  // ln 2 in two parts, of which the first is short enough to multiply exactly.
  const Vec rest = hn::NegMulAdd(twos, splat(1.428606820e-6F), hn::NegMulAdd(twos, splat(0.693145751953125F), x));
  const Vec power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), biased)));
  // Over [-ln 2 / 2, ln 2 / 2].
  return power *
         polynomial(rest, 8.290314726e-3F, 4.189793005e-2F, 1.666763620e-1F, 4.999914953e-1F, 9.999997072e-1F, 1.0F);
}

/// For `x <= 0`. Results too small to be normal are 0.
HWY_INLINE Vec exp_of_negative(Vec x) { return exp_in_range(at_least(x, splat(-88))); }

/// Over the whole range, with gradual underflow and with overflow to infinity.
HWY_INLINE Vec exp(Vec x) {
  const Vec tiny = exp_in_range<64>(clamped(x, -110, 0)) * splat(0x1p-64F);
  const Vec huge = exp_in_range<-64>(clamped(x, 0, 90)) * splat(0x1p64F);
  return hn::IfThenElse(x < zero(), tiny, huge);
}

/// `x / (1 + exp(-t))`.
HWY_INLINE Vec times_sigmoid(Vec x, Vec t) {
  // At 89 the exponent is all ones: the denominator is infinite, and the result 0.
  return x / (splat(1) + exp_in_range(clamped(hn::Neg(t), -88, 89)));
}

HWY_INLINE Vec sigmoid(Vec x) { return times_sigmoid(splat(1), x); }

HWY_INLINE Vec tanh(Vec x) {
  // Beyond 9.02 the result rounds to 1. The fit rises through 1 there, so that the last clamp makes it exact.
  const Vec t = clamped(x, -10, 10);
  const Vec square = t * t;
  const Vec p = polynomial(square, 1.331906728e-8F, 2.058347712e-5F, 3.494034264e-3F, 1.337971767e-1F, 1.0F);
  const Vec q = polynomial(square, 7.762017320e-7F, 3.283092388e-4F, 2.587107202e-2F, 4.671303291e-1F, 1.0F);
  return clamped(t * p / q, -1, 1);
}

HWY_INLINE Vec erf(Vec x) {
  // Beyond 3.92 the result rounds to 1. The fit rises through 1 there, so that the last clamp makes it exact.
  const Vec t = clamped(x, -4.5F, 4.5F);
  const Vec square = t * t;
  const Vec p = polynomial(square, 2.050084366e-6F, 2.848838423e-4F, 3.765654337e-3F, 5.274883873e-2F, 1.904073006e-1F,
                           1.128379146F);
  const Vec q =
      polynomial(square, 3.809174351e-5F, 1.162545105e-3F, 1.496929097e-2F, 1.141094614e-1F, 5.020768173e-1F, 1.0F);
  return clamped(t * p / q, -1, 1);
}

}  // namespace ferrule::cpu::FERRULE_ISA
