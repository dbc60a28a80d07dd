// Vectors of 32-bit integers, and the way between them and narrower elements.
#pragma once

#include "cpu/common/simd/vector.h"

namespace ferrule::cpu::FERRULE_ISA {

using Integers = hn::RebindToSigned<Floats>;
using Ints = hn::Vec<Integers>;
inline constexpr Integers kIntegers;
inline constexpr hn::RebindToUnsigned<Floats> kWords;

HWY_INLINE Ints splat_int(int32_t value) { return hn::Set(kIntegers, value); }
HWY_INLINE Vec to_floats(Ints x) { return hn::ConvertTo(kFloats, x); }

HWY_INLINE auto load_widened_bits(const uint16_t* source) {
  return hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint16_t, Floats>(), source));
}
HWY_INLINE Vec load_bfloat16(const uint16_t* source) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(load_widened_bits(source)));
}

HWY_INLINE Vec load_float16(const uint16_t* source) {
#if FERRULE_CONVERTS_FP16
  const hn::Rebind<hwy::float16_t, Floats> fp16;
  return hn::PromoteTo(kFloats, hn::LoadU(fp16, reinterpret_cast<const hwy::float16_t*>(source)));
#else
  // Highway's stand-in knows no infinity and no NaN. Here the exponent's bias is made up for by a factor.
  const auto bits = load_widened_bits(source);
  const Vec finite = hn::BitCast(kFloats, hn::ShiftRight<4>(hn::ShiftLeft<17>(bits))) * splat(0x1p112F);
  const Vec magnitude = hn::IfThenElse(finite < splat(65536), finite, hn::Or(finite, splat(kInfinity)));
  return hn::Or(magnitude, hn::BitCast(kFloats, hn::And(hn::ShiftLeft<16>(bits), hn::Set(kWords, 0x80000000U))));
#endif
}

HWY_INLINE Ints load_bytes(const uint8_t* source, Whole /*lanes*/) {
  return hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<uint8_t, Floats>(), source));
}
HWY_INLINE Ints load_bytes(const uint8_t* source, Partial lanes) {
  uint8_t bytes[kLanes] = {};
  __builtin_memcpy(bytes, source, static_cast<size_t>(smaller(lanes.count, kLanes)));
  return load_bytes(bytes, Whole());
}

/// Stores the lowest byte of each lane.
HWY_INLINE void store_bytes(Ints x, uint8_t* target, Whole /*lanes*/) {
  const hn::Rebind<uint8_t, Floats> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(kWords, x)), bytes, target);
}
HWY_INLINE void store_bytes(Ints x, uint8_t* target, Partial lanes) {
  uint8_t bytes[kLanes];
  store_bytes(x, bytes, Whole());
  __builtin_memcpy(target, bytes, static_cast<size_t>(smaller(lanes.count, kLanes)));
}

/// Rounds small numbers to the nearest integer, ties to even. Only the lowest 22 bits of the result count.
HWY_INLINE Ints low_bits_of_rounded(Vec x) { return hn::BitCast(kIntegers, x + splat(12582912.0F)); }

}  // namespace ferrule::cpu::FERRULE_ISA
