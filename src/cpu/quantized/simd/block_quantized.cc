// Weights that are quantized in blocks, multiplied as floats.
#include "cpu/quantized/simd/block_quantized.h"

#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <int kBits>
HWY_INLINE Vec centered_quant(Ints words, int index, Vec zero) {
  const auto shifted = hn::BitCast(kIntegers, hn::ShiftRightSame(hn::BitCast(kWords, words), index * kBits));
  return to_floats((index + 1) * kBits == 32 ? shifted : hn::And(shifted, splat_int((1 << kBits) - 1))) - zero;
}

template <int kBits>
void dequantize_rows(const BlockQuantizedPanel panel, int64_t count, float* floats) {
  constexpr int kQuants = 32 / kBits;
  const int shift = __builtin_ctzll(static_cast<uint64_t>(panel.block_size));
  for (int64_t k = 0; k < count; k += kQuants, floats += kQuants * kPanelWidth) {
    const uint32_t* const words = panel.words + k / kQuants * kPanelWidth;
    prefetch_words(words);
    FERRULE_UNROLL for (int64_t col = 0; col < kPanelWidth; col += kLanes) {
      const Vec zero = load_zeros(panel, (k >> shift) * kPanelWidth + col);
      const Vec scale = Whole::load(panel.scales + (k >> shift) * kPanelWidth + col);
      const Ints quants = load_words(words + col);
      FERRULE_UNROLL for (int i = 0; i < kQuants; ++i) {
        Whole::store(centered_quant<kBits>(quants, i, zero) * scale, floats + i * kPanelWidth + col);
      }
    }
  }
}

// Even and odd quantized values have sums of their own, to hide the latency of an addition.
template <int kBits, int kRows>
void multiply_rows(Rows a, int64_t depth, const BlockQuantizedPanel panel, MutableRows c) {
  constexpr int kQuants = 32 / kBits;
  for (int64_t col = 0; col < kPanelWidth; col += kLanes) {
    Vec totals[kRows];
    FERRULE_UNROLL for (Vec& total : totals) total = zero();
    const uint32_t* words = panel.words + col;
    for (int64_t k = 0, offset = col; k < depth; offset += kPanelWidth) {
      prefetch_scales(panel, offset);
      const Vec middle = load_zeros(panel, offset);
      Vec sums[kRows][2];
      FERRULE_UNROLL for (auto& pair : sums) pair[0] = pair[1] = zero();
      for (const int64_t end = k + panel.block_size; k < end; k += kQuants, words += kPanelWidth) {
        __builtin_prefetch(words + depth / kQuants * kPanelWidth, 0, 2);  // The next panel.
        const Ints quants = load_words(words);
        FERRULE_UNROLL for (int i = 0; i < kQuants; ++i) {
          const Vec weights = centered_quant<kBits>(quants, i, middle);
          FERRULE_UNROLL for (int r = 0; r < kRows; ++r)
              accumulate(sums[r][i % 2], splat(a.data[r * a.stride + k + i]), weights);
        }
      }
      const Vec scale = Whole::load(panel.scales + offset);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) accumulate(totals[r], sums[r][0] + sums[r][1], scale);
    }
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) Whole::store(totals[r], c.data + r * c.stride + col);
  }
}

template <int kBits>
void multiply_some_rows(Rows a, int64_t rows, int64_t depth, const BlockQuantizedPanel& panel, MutableRows c) {
  static_assert(kMostBlockQuantizedRows == 3);
  (rows == 1   ? multiply_rows<kBits, 1>
   : rows == 2 ? multiply_rows<kBits, 2>
               : multiply_rows<kBits, 3>)(a, depth, panel, c);
}

}  // namespace

void dequantize_panel(const BlockQuantizedPanel& panel, int64_t count, float* floats) {
  (panel.bits == 4 ? dequantize_rows<4> : dequantize_rows<8>)(panel, count, floats);
}

void multiply_block_quantized(Rows a, int64_t rows, int64_t depth, const BlockQuantizedPanel& panel, MutableRows c) {
  panel.bits == 4 ? multiply_some_rows<4>(a, rows, depth, panel, c) : multiply_some_rows<8>(a, rows, depth, panel, c);
}

}  // namespace ferrule::cpu::FERRULE_ISA
