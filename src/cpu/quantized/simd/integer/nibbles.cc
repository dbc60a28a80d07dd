// Weights of 4 bits times activations that have been made bytes. Each block is summed exactly, and then scaled.
//
// A word of weights holds 8 quantized values of a column. Its low nibbles are the even ones and its high nibbles the
// odd, so each 8 bytes of a row are stored as their even four and then their odd four.
#include "cpu/quantized/simd/block_quantized.h"
#include "cpu/quantized/simd/integer/dot.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int kVectors = 2;
constexpr int kMostRows = kRegisters / 4;
constexpr int64_t kQuantsInWord = 8;

// Without a dot product of bytes, sums are kept in 16 bits. The 32 products of a block, of which each half of a lane
// takes 16, cannot pass 16 * 15 * 127.
HWY_INLINE void add_nibbles(Ints& sum, Ints nibbles, Ints quants) {
#if FERRULE_DOTS_BYTES
  add_dot(sum, nibbles, quants);
#else
  auto raw = sum.raw;
#if HWY_ARCH_X86
  decltype(raw) products;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(raw), "=&v"(products) : "v"(nibbles.raw), "v"(quants.raw));
#else
  const int8x16_t a = vreinterpretq_s8_s32(nibbles.raw);
  const int8x16_t b = vreinterpretq_s8_s32(quants.raw);
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
  raw = vreinterpretq_s32_s16(vaddq_s16(vreinterpretq_s16_s32(raw), pairs));
#endif
  sum.raw = raw;
#endif
}

HWY_INLINE Vec total_of(Ints sum) {
#if FERRULE_DOTS_BYTES
  return to_floats(sum);
#elif HWY_ARCH_X86
  auto raw = sum.raw;
  asm("vpmaddwd %1, %0, %0" : "+v"(raw) : "vm"(splat_int(0x00010001).raw));
  return to_floats(Ints{raw});
#else
  return to_floats(Ints(vpaddlq_s16(vreinterpretq_s16_s32(sum.raw))));
#endif
}

template <int kRows, int kBlockSize>
HWY_NOINLINE void multiply_tile(const BlockQuantizedRows& a, int64_t first, const BlockQuantizedPanel& panel,
                                int64_t col, MutableRows c) {
  const int64_t blocks = a.depth / kBlockSize;
  const int shift = __builtin_ctzll(static_cast<uint64_t>(panel.block_size / kBlockSize));
  const int8_t* quants[kRows];
  Vec totals[kRows][kVectors];
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    quants[r] = a.quants + (first + r) * a.depth;
    FERRULE_UNROLL for (Vec& total : totals[r]) total = zero();
  }
  const uint32_t* words = panel.words + col;
  const Ints low_nibbles = splat_int(0x0F0F0F0F);
  for (int64_t block = 0; block < blocks; ++block) {
    Ints sums[kRows][kVectors];
    FERRULE_UNROLL for (auto& row : sums) { FERRULE_UNROLL for (Ints& sum : row) sum = hn::Zero(kIntegers); }
    const auto add_half = [&](int64_t k, const Ints(&nibbles)[kVectors]) FERRULE_INLINED {
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints four = splat_group(quants[r] + block * kBlockSize + k);
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) add_nibbles(sums[r][v], nibbles[v], four);
      }
    };
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < kBlockSize; k += kQuantsInWord, words += kPanelWidth) {
      prefetch_words(words);
      const Ints both[kVectors] = {load_words(words), load_words(words + kLanes)};
      add_half(k, {hn::And(both[0], low_nibbles), hn::And(both[1], low_nibbles)});
      add_half(k + 4,
               {hn::And(hn::ShiftRight<4>(both[0]), low_nibbles), hn::And(hn::ShiftRight<4>(both[1]), low_nibbles)});
    }
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t offset = (block >> shift) * kPanelWidth + col + v * kLanes;
      if (kRows < kMostRows && v == 0) prefetch_scales(panel, offset);
      const Vec zeros = load_zeros(panel, offset);
      const Vec scales = Whole::load(panel.scales + offset);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        const int64_t index = (first + r) * blocks + block;
        const Vec centered = hn::NegMulAdd(zeros, splat(a.sums[index]), total_of(sums[r][v]));
        totals[r][v] = hn::MulAdd(centered, scales * splat(a.scales[index]), totals[r][v]);
      }
    }
  }
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v)
        Whole::store(totals[r][v], c.data + r * c.stride + col + v * kLanes);
  }
}

template <int kRows>
HWY_INLINE void multiply_tile_of(int64_t rows, const BlockQuantizedRows& a, int64_t first,
                                 const BlockQuantizedPanel& panel, int64_t col, MutableRows c) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_tile_of<kRows - 1>(rows, a, first, panel, col, c);
  }
  (a.block_size == 16 ? multiply_tile<kRows, 16> : multiply_tile<kRows, 32>)(a, first, panel, col, c);
}

}  // namespace

void quantize_blocks(const float* x, int64_t row, const BlockQuantizedRows& target) {
  const int64_t size = target.block_size;
  for (int64_t start = row * target.depth, end = start + target.depth, block = start / size; start < end;
       start += size, x += size, ++block) {
    Vec largest = zero();
    Vec poison = zero();  // NaN if any element is not finite.
    for (int64_t i = 0; i < size; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(Whole::load(x + i)));
      poison += Whole::load(x + i) * zero();
    }
    const float magnitude = hn::GetLane(hn::MaxOfLanes(kFloats, largest));
    // What is smaller would overflow its factor, and counts as 0.
    const float factor = magnitude > 1e-30F ? INT8_MAX / magnitude : 0;
    uint64_t bytes[4];
    Vec sum = poison;
    for (int64_t i = 0; i < size; i += kLanes) {
      const Ints bits = low_bits_of_rounded(Whole::load(x + i) * splat(factor));
      sum += hn::BitCast(kFloats, bits) - hn::BitCast(kFloats, low_bits_of_rounded(zero()));
      store_bytes(bits, reinterpret_cast<uint8_t*>(bytes) + i, Whole());
    }
    target.scales[block] = magnitude / INT8_MAX;
    target.sums[block] = sum_of_lanes(sum);
    for (int64_t i = 0; i < size / kQuantsInWord; ++i) {
      // Two swaps sort 8 bytes into the even and the odd ones.
      uint64_t word = bytes[i];
      uint64_t swap = (word ^ (word >> 8)) & 0x0000FF000000FF00;
      word ^= swap ^ (swap << 8);
      swap = (word ^ (word >> 16)) & 0x00000000FFFF0000;
      word ^= swap ^ (swap << 16);
      __builtin_memcpy(target.quants + start + i * kQuantsInWord, &word, sizeof(word));
    }
  }
}

void multiply_nibbles(const BlockQuantizedRows& a, int64_t first, int64_t rows, const BlockQuantizedPanel& panel,
                      MutableRows c) {
  for (int64_t row = 0; row < rows; row += kMostRows) {
    for (int64_t col = 0; col < kPanelWidth; col += kVectors * kLanes) {
      multiply_tile_of<kMostRows>(rows - row, a, first + row, panel, col, {c.data + row * c.stride, c.stride});
    }
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
