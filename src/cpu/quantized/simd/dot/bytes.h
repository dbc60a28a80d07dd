// The one operation that differs between instruction sets: each 32-bit lane gains the dot product of its own bytes.
#pragma once

#include "cpu/common/simd/bytes.h"

#if HWY_TARGET == HWY_SCALAR || defined(__AVXVNNI__) || defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define FERRULE_DOTS_BYTES 1
#else
#define FERRULE_DOTS_BYTES 0
#endif

// Without it, x86 adds pairs of products in 16 bits: see integer_schedule.h.
#define FERRULE_PAIRS_SATURATE (!FERRULE_DOTS_BYTES && HWY_ARCH_X86)

#if HWY_TARGET != HWY_SCALAR && defined(__ARM_FEATURE_MATMUL_INT8)
#define FERRULE_HAS_I8MM 1
#include "cpu/gemm/simd/dot/mmla.h"
#else
#define FERRULE_HAS_I8MM 0
#endif

namespace ferrule::cpu::FERRULE_ISA {

/// Four bytes of a row, or two quantized values of 16 bits, in every lane.
HWY_INLINE Ints splat_group(const void* source) {
  int32_t group = 0;
  __builtin_memcpy(&group, source, sizeof(group));
  return splat_int(group);
}

#if FERRULE_DOTS_BYTES || FERRULE_PAIRS_SATURATE

using Quant = uint8_t;
#ifdef __ARM_FEATURE_DOTPROD
inline constexpr int32_t kQuantOffset = 128;
#else
inline constexpr int32_t kQuantOffset = 0;
#endif

HWY_INLINE Ints load_groups(const int8_t* source) {
  if constexpr (kLanes == 1) return splat_group(source);
  return hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(source));
}

/// `quants` are unsigned bytes, or signed ones where kQuantOffset says so. `weights` are signed.
HWY_INLINE void add_dot(Ints& sum, Ints quants, Ints weights) {
  auto raw = sum.raw;
#if HWY_TARGET == HWY_SCALAR
  for (int shift = 0; shift < 32; shift += 8) {
    const int32_t product = static_cast<uint8_t>(quants.raw >> shift) * static_cast<int8_t>(weights.raw >> shift);
    raw = static_cast<int32_t>(static_cast<uint32_t>(raw) + static_cast<uint32_t>(product));
  }
#elif defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(quants.raw), "v"(weights.raw));
#elif defined(__AVXVNNI__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(quants.raw), "x"(weights.raw));
#elif FERRULE_PAIRS_SATURATE
  // In the register of `sum`, as in `accumulate`.
  decltype(raw) pairs;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(raw), "=&v"(pairs)
      : "v"(quants.raw), "v"(weights.raw), "vm"(splat_int(0x00010001).raw));
#else
  raw = vdotq_s32(raw, vreinterpretq_s8_s32(quants.raw), vreinterpretq_s8_s32(weights.raw));
#endif
  sum.raw = raw;
}

#if FERRULE_PAIRS_SATURATE
/// Two of those, if even their sum fits 16 bits.
HWY_INLINE void add_two_dots(Ints& sum, const Ints (&quants)[2], Ints first_weights, Ints second_weights) {
  auto raw = sum.raw;
  decltype(raw) first;
  decltype(raw) second;
  asm("vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(raw), "=&v"(first), "=&v"(second)
      : "v"(quants[0].raw), "v"(first_weights.raw), "v"(quants[1].raw), "v"(second_weights.raw),
        "vm"(splat_int(0x00010001).raw));
  sum.raw = raw;
}

/// Every second byte, widened in place to the 16-bit type `Wide`.
template <class Wide>
HWY_INLINE Ints odd_bytes_as(Ints bytes) {
  return hn::BitCast(kIntegers, hn::ShiftRight<8>(hn::BitCast(hn::Repartition<Wide, Floats>(), bytes)));
}

template <class Wide>
HWY_INLINE Ints even_bytes_as(Ints bytes) {
  if constexpr (hwy::IsSigned<Wide>()) return odd_bytes_as<Wide>(hn::ShiftLeft<8>(bytes));
  return hn::And(bytes, splat_int(0x00FF00FF));
}
#endif

#else

// Both operands are widened to 16 bits.
using Quant = int16_t;
inline constexpr int32_t kQuantOffset = 0;

HWY_INLINE Ints load_groups(const int8_t* source) {
  const hn::Repartition<int16_t, Floats> halves;
  return hn::BitCast(kIntegers, hn::PromoteTo(halves, hn::LoadU(hn::Rebind<int8_t, decltype(halves)>(), source)));
}

HWY_INLINE void add_dot(Ints& sum, Ints quants, Ints weights) {
  auto raw = sum.raw;
  const int16x8_t a = vreinterpretq_s16_s32(quants.raw);
  const int16x8_t b = vreinterpretq_s16_s32(weights.raw);
  raw = vpadalq_s16(raw, vmulq_s16(a, b));  // No product of two bytes leaves 16 bits.
  sum.raw = raw;
}

#endif

inline constexpr int64_t kGroup = sizeof(int32_t) / sizeof(Quant);

}  // namespace ferrule::cpu::FERRULE_ISA
