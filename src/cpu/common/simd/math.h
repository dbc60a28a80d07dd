// Elementary functions on vectors, good to a few units in the last place. They keep NaN, and handle infinities.
// The coefficients are minimax fits of the relative error over the ranges named.
#pragma once

#include "cpu/common/simd/vector.h"

namespace ferrule::cpu::FERRULE_ISA {

/// Several vectors that go through each operation together. A function such as `exp` is one long chain of dependent
/// operations, and a processor looks too few instructions ahead to overlap such chains by itself.
template <int kCount>
struct Vecs {
  Vec each[kCount];
};

HWY_INLINE Vec nth(float constant, int /*index*/) { return splat(constant); }
template <int kCount>
HWY_INLINE Vec nth(const Vecs<kCount>& vectors, int index) {
  return vectors.each[index];
}

/// Applies `operation` to the first vector of each argument, then to the second, and so on.
template <int kCount, class Operation, class... Others>
HWY_INLINE Vecs<kCount> zip(Operation operation, const Vecs<kCount>& first, const Others&... others) {
  Vecs<kCount> result;
  FERRULE_UNROLL for (int i = 0; i < kCount; ++i) {
    result.each[i] = operation(first.each[i], nth(others, i)...);
    keep_order(result.each[i]);
  }
  return result;
}

// The second and third operands may be constants.
#define FERRULE_ON_EACH(name, ...)                                                   \
  template <int kCount, class... Others>                                             \
  HWY_INLINE Vecs<kCount> name(const Vecs<kCount>& first, const Others&... others) { \
    return zip(__VA_ARGS__, first, others...);                                       \
  }
FERRULE_ON_EACH(plus, [](Vec a, Vec b) { return a + b; })
FERRULE_ON_EACH(minus, [](Vec a, Vec b) { return a - b; })
FERRULE_ON_EACH(times, [](Vec a, Vec b) { return a * b; })
FERRULE_ON_EACH(over, [](Vec a, Vec b) { return a / b; })
FERRULE_ON_EACH(times_plus, [](Vec a, Vec b, Vec c) { return hn::MulAdd(a, b, c); })
FERRULE_ON_EACH(times_minus, [](Vec a, Vec b, Vec c) { return hn::MulSub(a, b, c); })
FERRULE_ON_EACH(at_least, [](Vec x, Vec low) { return at_least(x, low); })
FERRULE_ON_EACH(clamped, [](Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); })
#undef FERRULE_ON_EACH

template <int kCount>
HWY_INLINE Vec total(const Vecs<kCount>& x) {
  if constexpr (kCount == 4) return (x.each[0] + x.each[1]) + (x.each[2] + x.each[3]);
  Vec sum = x.each[0];
  FERRULE_UNROLL for (int i = 1; i < kCount; ++i) sum += x.each[i];
  return sum;
}

/// The coefficients start at the highest power.
template <class V, class... Coefficients>
HWY_INLINE V polynomial(const V& x, float highest, float next, Coefficients... lower) {
  V sum = times_plus(x, highest, next);
  ((sum = times_plus(sum, x, lower)), ...);
  return sum;
}

inline constexpr float kLog2OfE = 1.442695041F;

/// A number as the product of these two.
template <class V>
struct Exponential {
  V power_of_two;
  V near_one;
};

/// `2^(x * factor + kShift)`, if that exponent is from -127, which gives exactly 0, to 128, which gives infinity.
template <int kShift = 0, class V>
HWY_INLINE Exponential<V> exp2_of_product(const V& x, float factor) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits, here with the exponent's bias added.
  constexpr float kRounder = 12582912.0F + 127 + kShift;
  const V biased = times_plus(x, factor, kRounder);
#if HWY_NATIVE_FMA
  const V fraction = times_minus(x, factor, minus(biased, kRounder));
#else
  // A rounded product would lose the fraction's low bits.
  const V fraction =
      zip([=](Vec value, Vec whole) { return splat(static_cast<float>(double{value.raw} * factor - whole.raw)); }, x,
          minus(biased, kRounder));
#endif
  const auto as_exponent = [](Vec bits) {
    return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), bits)));
  };
  // 2^fraction over [-1/2, 1/2].
  return {zip(as_exponent, biased), polynomial(fraction, 1.326472721e-3F, 9.671512814e-3F, 5.550733745e-2F,
                                               2.402224209e-1F, 6.931469776e-1F, 1.0F)};
}

/// For `x <= 0`. Results too small to be normal are 0.
template <class V>
HWY_INLINE V exp_of_negative(const V& x) {
  const Exponential<V> e = exp2_of_product(at_least(x, -88.0F), kLog2OfE);
  return times(e.power_of_two, e.near_one);
}

/// Over the whole range, with gradual underflow and with overflow to infinity.
template <class V>
HWY_INLINE V exp(const V& x) {
  const Exponential<V> tiny = exp2_of_product<64>(clamped(x, -110.0F, 0.0F), kLog2OfE);
  const Exponential<V> huge = exp2_of_product<-64>(clamped(x, 0.0F, 90.0F), kLog2OfE);
  return zip([](Vec value, Vec below, Vec above) { return hn::IfThenElse(value < zero(), below, above); }, x,
             times(times(tiny.power_of_two, tiny.near_one), 0x1p-64F),
             times(times(huge.power_of_two, huge.near_one), 0x1p64F));
}

/// `1 + exp(-x)`. It reaches infinity, so that what is divided by it reaches 0.
template <class V>
HWY_INLINE V inverse_sigmoid(const V& x) {
  const Exponential<V> e = exp2_of_product(clamped(x, -89.0F, 88.0F), -kLog2OfE);
  return times_plus(e.power_of_two, e.near_one, 1.0F);
}

template <class V>
HWY_INLINE V tanh(const V& x) {
  // Beyond 9.02 the result rounds to 1. The fit rises through 1 there, so that the last clamp makes it exact.
  const V t = clamped(x, -10.0F, 10.0F);
  const V square = times(t, t);
  const V p = times(t, polynomial(square, 1.331906728e-8F, 2.058347712e-5F, 3.494034264e-3F, 1.337971767e-1F, 1.0F));
  const V q = polynomial(square, 7.762017320e-7F, 3.283092388e-4F, 2.587107202e-2F, 4.671303291e-1F, 1.0F);
  return clamped(over(p, q), -1.0F, 1.0F);
}

template <class V>
HWY_INLINE V erf(const V& x) {
  // Beyond 3.92 the result rounds to 1. The fit rises through 1 there, so that the last clamp makes it exact.
  const V t = clamped(x, -4.5F, 4.5F);
  const V square = times(t, t);
  const V p = times(t, polynomial(square, 2.050084366e-6F, 2.848838423e-4F, 3.765654337e-3F, 5.274883873e-2F,
                                  1.904073006e-1F, 1.128379146F));
  const V q =
      polynomial(square, 3.809174351e-5F, 1.162545105e-3F, 1.496929097e-2F, 1.141094614e-1F, 5.020768173e-1F, 1.0F);
  return clamped(over(p, q), -1.0F, 1.0F);
}

/// Sets `y = function(x)` along a row, where `function` takes Vecs of any count. `visit(results, lanes)` sees them.
template <class Function, class Visit>
HWY_INLINE void map_row(const float* x, int64_t count, float* y, Function function, Visit visit) {
  const auto map_some = [&]<int kCount>(int64_t index, auto lanes) FERRULE_INLINED {
    Vecs<kCount> values;
    FERRULE_UNROLL for (int i = 0; i < kCount; ++i) values.each[i] = lanes.load(x + index + i * kLanes);
    values = function(values);
    FERRULE_UNROLL for (int i = 0; i < kCount; ++i) lanes.store(values.each[i], y + index + i * kLanes);
    visit(values, lanes);
  };
  constexpr int kChains = 4;
  int64_t index = 0;
  for (; index + kChains * kLanes <= count; index += kChains * kLanes)
    map_some.template operator()<kChains>(index, Whole());
  if (index + 2 * kLanes <= count) {
    map_some.template operator()<2>(index, Whole());
    index += 2 * kLanes;
  }
  for_each_vector(count - index, [&](int64_t i, auto lanes) { map_some.template operator()<1>(index + i, lanes); });
}

}  // namespace ferrule::cpu::FERRULE_ISA
