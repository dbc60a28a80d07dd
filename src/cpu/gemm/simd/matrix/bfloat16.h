// The formats of operands that are rounded to bfloat16.
#pragma once

#include "cpu/gemm/simd/dot/pairs.h"

namespace ferrule::cpu::FERRULE_ISA {

/// The weights of one column that are neighbours in a panel.
inline constexpr int64_t kBFloat16Group = HWY_ARCH_ARM ? 4 : 2;

extern const PanelFormat kBFloat16Groups;
/// Each row is padded with zeros to a multiple of kUnitOfDepthPieces.
extern const LeftFormat kBFloat16Rows;

/// Rounds to the nearest, ties to even.
HWY_INLINE auto to_bfloat16(Vec x) {
  const hn::Rebind<uint16_t, Floats> narrow;
  auto bits = hn::Zero(narrow);
#if defined(__AVX512BF16__)
  asm("vcvtneps2bf16 %1, %0" : "=v"(bits.raw) : "v"(x.raw));
#elif HWY_ARCH_ARM
  asm("bfcvtn %0.4h, %1.4s" : "=w"(bits.raw) : "w"(x.raw));
#else
  const auto wide = hn::BitCast(kWords, hn::IfThenElse(x == x, x, splat(__builtin_nanf(""))));
  const auto half = hn::Set(kWords, 0x7FFF) + hn::And(hn::ShiftRight<16>(wide), hn::Set(kWords, 1));
  bits = hn::TruncateTo(narrow, hn::ShiftRight<16>(wide + half));
#endif
  return bits;
}

/// The cycles to round the rows of a GEMM.
HWY_INLINE double cycles_to_round(const GemmShape& shape) {
  return static_cast<double>(shape.batch * shape.rows) *
         (1.5 * static_cast<double>(shape.depth) / kLanes + 10 * piece_count(shape));
}

}  // namespace ferrule::cpu::FERRULE_ISA
