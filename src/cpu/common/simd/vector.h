// What all SIMD kernels share. This folder is compiled once for each instruction set, into the namespace FERRULE_ISA.
//
// It must use no function of the standard library that has a body in a header: the linker might keep the copy that was
// compiled here with wide instructions, and hand it to a processor that lacks them.
#pragma once

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/common/simd_kernels.h"

// Without the right flags Highway quietly falls back to a narrower target.
static_assert((HWY_STATIC_TARGET & (FERRULE_HIGHWAY_TARGETS)) != 0);  // NOLINT(misc-redundant-expression)

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR)
#define FERRULE_CONVERTS_FP16 1
#else
#define FERRULE_CONVERTS_FP16 0
#endif

#ifndef FERRULE_UNROLL
#define FERRULE_UNROLL _Pragma("GCC unroll 32")
#endif
// For lambdas that take vectors, which a call would push through memory.
#define FERRULE_INLINED __attribute__((always_inline))

namespace ferrule::cpu::FERRULE_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr int kRegisters = HWY_ARCH_ARM_A64 || kLanes == 16 ? 32 : 16;

HWY_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

HWY_INLINE int64_t rounded_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

HWY_INLINE Vec zero() { return hn::Zero(kFloats); }
HWY_INLINE Vec splat(float value) { return hn::Set(kFloats, value); }

/// `sum += a * b`, in the register of `sum`. Left to choose, GCC rotates sums through the registers and spills some.
HWY_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  auto raw = sum.raw;
  asm("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  sum.raw = raw;
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// Keeps the compiler from moving the making of this value past that of the next one that is marked.
HWY_INLINE void keep_order([[maybe_unused]] Vec& value) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  auto raw = value.raw;
  asm volatile("" : "+v"(raw));
  value.raw = raw;
#endif
}

/// Steps a pointer, and hides that from the compiler. It would otherwise work out each address of an unrolled loop in
/// advance, and run out of registers to keep them in.
template <class T>
HWY_INLINE void step(T*& pointer, int64_t elements) {
  pointer += elements;
  asm("" : "+r"(pointer));
}

/// Reads and writes whole vectors.
struct Whole {
  static constexpr int64_t count = kLanes;  // NOLINT(readability-identifier-naming): as in Partial.

  HWY_INLINE static Vec load(const float* source) { return hn::LoadU(kFloats, source); }
  HWY_INLINE static void store(Vec value, float* target) { hn::StoreU(value, kFloats, target); }
  HWY_INLINE static Vec or_else(Vec value, Vec /*filler*/) { return value; }
};

/// Reads and writes the first `count` lanes. The others read as 0.
struct Partial {
  int64_t count;

  HWY_INLINE auto mask() const { return hn::FirstN(kFloats, static_cast<size_t>(count)); }
  HWY_INLINE Vec or_else(Vec value, Vec filler) const { return hn::IfThenElse(mask(), value, filler); }

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  HWY_INLINE Vec load(const float* source) const { return hn::MaskedLoad(mask(), kFloats, source); }
  HWY_INLINE void store(Vec value, float* target) const {
    // A masked store is slow on some AVX2 processors, and half a vector is a common count of channels.
    if (kLanes == 8 && count == 4) return hn::StoreU(hn::LowerHalf(value), hn::Half<Floats>(), target);
    hn::BlendedStore(value, mask(), kFloats, target);
  }
#else
  HWY_INLINE Vec load(const float* source) const {
    float lanes[kLanes] = {};
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : 0;
    return Whole::load(lanes);
  }
  HWY_INLINE void store(Vec value, float* target) const {
    float lanes[kLanes];
    Whole::store(value, lanes);
    for (int64_t i = 0; i < smaller(count, kLanes); ++i) target[i] = lanes[i];
  }
#endif
};

/// Calls `body(index, lanes)` for each vector of [0, count), where `lanes` is Whole or, at a ragged end, Partial.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) body(index, Whole());
  if (index < count) body(index, Partial{count - index});
}

/// Reads or writes a vector of which `count` lanes exist. That may be more than all, or none.
HWY_INLINE Vec load_up_to(int64_t count, const float* source) {
  return count >= kLanes ? Whole::load(source) : count > 0 ? Partial{count}.load(source) : zero();
}
HWY_INLINE void store_up_to(int64_t count, Vec value, float* target) {
  if (count > 0) count >= kLanes ? Whole::store(value, target) : Partial{count}.store(value, target);
}

/// `x` raised to `low`, or lowered to `high`. NaN in `x` stays.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// These instructions return their second operand if either is NaN.
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::Max(low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::Min(high, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::IfThenElse(x < low, low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::IfThenElse(x > high, high, x); }
#endif
HWY_INLINE Vec clamped(Vec x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }

/// NaN if either is.
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(b == b, at_least(a, b), b); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(b == b, at_most(a, b), b); }

HWY_INLINE float sum_of_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }

}  // namespace ferrule::cpu::FERRULE_ISA
