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
