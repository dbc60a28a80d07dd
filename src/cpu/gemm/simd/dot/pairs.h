// What the GEMM kernels on 16-bit operands share. Their instruction adds two products to each 32-bit lane, so a row of
// a panel holds two rows of the matrix: the weights of one column at an even and an odd depth, and then the next
// column.
#pragma once

#include "cpu/gemm/simd/strips.h"

namespace ferrule::cpu::FERRULE_ISA {

inline constexpr int64_t kPairRowBytes = kPanelWidth * sizeof(int32_t);
/// Its panels then take as much of the cache as those of floats.
inline constexpr int64_t kMostDepthOfPairs = 1536;

/// The low 16 bits of each lane of both.
HWY_INLINE void store_pairs(Ints even, Ints odd, std::byte* target) {
  hn::StoreU(hn::Or(hn::And(even, splat_int(0xFFFF)), hn::ShiftLeft<16>(odd)), kIntegers,
             reinterpret_cast<int32_t*>(target));
}

/// Calls `visit(floats, first, count)` for the pieces of a row that lie in some of its depth, in order.
template <class Visit>
HWY_INLINE void for_each_piece(const LeftRows& source, int64_t rows, int64_t row, int64_t depth, Range some,
                               Visit visit) {
  if (source.table == nullptr)
    return visit(static_cast<const float*>(source.data) + row * source.stride + some.begin, some.begin,
                 some.end - some.begin);
  const int64_t run = depth / source.taps;
  for (int64_t tap = some.begin / run, k = some.begin; k < some.end; ++tap) {
    const int64_t end = smaller((tap + 1) * run, some.end);
    visit(source.table[tap * rows + row] + source.offset + (k - tap * run), k, end - k);
    k = end;
  }
}

/// About the pieces of a row. Taps of a few channels are joined along the rows of their window.
HWY_INLINE double piece_count(const GemmShape& shape) {
  return static_cast<double>(smaller(shape.taps, shape.depth / 12 + 1));
}

HWY_INLINE void copy_row(const LeftRows& source, int64_t rows, int64_t row, int64_t depth, float* target) {
  for_each_piece(source, rows, row, depth, {0, depth}, [&](const float* x, int64_t start, int64_t count) {
    __builtin_memcpy(target + start, x, count * sizeof(float));
  });
}

/// Sums the products of so many pairs of some rows and of a panel. `Dot::add(sum, pair, weights)` is the instruction.
template <class Dot, int kRows, int kVectors>
HWY_INLINE void sum_pairs(Ints (&sums)[kRows][kVectors], const std::byte* a, int64_t a_stride, const std::byte* b,
                          int64_t pairs, const char*& prefetch, int64_t prefetch_step) {
  const std::byte* rows[kRows];
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(a, a_stride)) rows[r] = a;
  FERRULE_UNROLL for (auto& row : sums) { FERRULE_UNROLL for (Ints& sum : row) sum = hn::Zero(kIntegers); }
  const auto add_pair = [&](int64_t k, const std::byte* line) FERRULE_INLINED {
    Ints weights[kVectors];
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
        hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(line) + v * kLanes);
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      int32_t pair = 0;
      __builtin_memcpy(&pair, rows[r] + k * sizeof(pair), sizeof(pair));
      const Ints pairs_of_row = splat_int(pair);
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) Dot::add(sums[r][v], pairs_of_row, weights[v]);
    }
  };
  int64_t k = 0;
  for (const int64_t end = pairs - pairs % kUnroll; k < end;
       k += kUnroll, b += kUnroll * kPairRowBytes, prefetch += prefetch_step) {
    FERRULE_UNROLL for (int u = 0; u < kUnroll; ++u) add_pair(k + u, b + u * kPairRowBytes);
    prefetch_step_of_panel(prefetch);
  }
  _Pragma("GCC unroll 1") for (; k < pairs; ++k, b += kPairRowBytes) add_pair(k, b);
}

}  // namespace ferrule::cpu::FERRULE_ISA
