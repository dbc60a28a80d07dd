// Reading a BlockQuantizedPanel.
#pragma once

#include "cpu/common/simd/bytes.h"

namespace ferrule::cpu::FERRULE_ISA {

HWY_INLINE Ints load_words(const uint32_t* source) { return hn::BitCast(kIntegers, hn::LoadU(kWords, source)); }

/// The zero points at an offset into the panel's rows of them.
HWY_INLINE Vec load_zeros(const BlockQuantizedPanel& panel, int64_t offset) {
  return panel.zeros ? load_bfloat16(panel.zeros + offset) : splat(panel.bits == 4 ? 8 : 128);
}

/// Asks for weights well before they are needed. A product of few rows does little else but wait for memory.
HWY_INLINE void prefetch_words(const uint32_t* words) {
  constexpr int64_t kWordsAhead = 1024;
  FERRULE_UNROLL for (int64_t word = 0; word < kPanelWidth; word += 16) __builtin_prefetch(words + kWordsAhead + word);
}

HWY_INLINE void prefetch_scales(const BlockQuantizedPanel& panel, int64_t offset) {
  constexpr int64_t kAhead = 256;
  __builtin_prefetch(panel.scales + offset + kAhead);
  if (panel.zeros) __builtin_prefetch(panel.zeros + offset + kAhead);
}

}  // namespace ferrule::cpu::FERRULE_ISA
