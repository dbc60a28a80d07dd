// Arm's matrix instructions. Each multiplies 8 bytes of two rows by 8 bytes of two columns, and keeps the four sums in
// one register.
#pragma once

#include "cpu/gemm/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

/// The bytes of a row that `sum_with_mmla` takes at each step.
inline constexpr int64_t kMmlaStepBytes = 16;

struct SignedByteMmla {
  HWY_INLINE static void add(Ints& sums, Ints rows, Ints cols) {
    asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(rows.raw), "w"(cols.raw));
  }
};

struct BFloat16Mmla {
  HWY_INLINE static void add(Ints& sums, Ints rows, Ints cols) {
    asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums.raw) : "w"(rows.raw), "w"(cols.raw));
  }
};

HWY_INLINE Ints lower_halves(Ints first, Ints second) { return hn::ConcatLowerLower(kIntegers, second, first); }
HWY_INLINE Ints upper_halves(Ints first, Ints second) { return hn::ConcatUpperUpper(kIntegers, second, first); }

/// From the registers of each two rows and two columns, to a row of vectors for each row.
template <int kRows, int kVectors>
HWY_INLINE void to_rows(const Ints (&squares)[(kRows + 1) / 2][2 * kVectors], Ints (&sums)[kRows][kVectors]) {
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Ints left = squares[r / 2][2 * v];
      const Ints right = squares[r / 2][2 * v + 1];
      sums[r][v] = r % 2 == 0 ? lower_halves(left, right) : upper_halves(left, right);
    }
  }
}

/// Sums the products of so many bytes of some rows, and of a panel that has 8 bytes of one column and then 8 of the
/// next.
template <class Mmla, int kRows, int kVectors>
HWY_INLINE void sum_with_mmla(Ints (&sums)[kRows][kVectors], const std::byte* a, int64_t a_stride, const std::byte* b,
                              int64_t bytes, const char*& prefetch, int64_t prefetch_step) {
  constexpr int kPairs = (kRows + 1) / 2;
  const auto load = [](const std::byte* source)
                        FERRULE_INLINED { return hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(source)); };
  Ints squares[kPairs][2 * kVectors];
  FERRULE_UNROLL for (auto& pair : squares) { FERRULE_UNROLL for (Ints& square : pair) square = hn::Zero(kIntegers); }
  for (int64_t k = 0; k < bytes; k += kMmlaStepBytes, b += kMmlaStepBytes * kPanelWidth, prefetch += prefetch_step) {
    Ints rows[2][kPairs];
    FERRULE_UNROLL for (int p = 0; p < kPairs; ++p) {
      const Ints even = load(a + 2 * p * a_stride + k);
      const Ints odd = 2 * p + 1 < kRows ? load(a + (2 * p + 1) * a_stride + k) : even;
      rows[0][p] = lower_halves(even, odd);
      rows[1][p] = upper_halves(even, odd);
    }
    FERRULE_UNROLL for (int half = 0; half < 2; ++half) {
      FERRULE_UNROLL for (int v = 0; v < 2 * kVectors; ++v) {
        const Ints cols = load(b + half * kMmlaStepBytes / 2 * kPanelWidth + v * sizeof(Ints));
        FERRULE_UNROLL for (int p = 0; p < kPairs; ++p) Mmla::add(squares[p][v], rows[half][p], cols);
      }
    }
    __builtin_prefetch(prefetch, 0, 2);
  }
  to_rows(squares, sums);
}

}  // namespace ferrule::cpu::FERRULE_ISA
