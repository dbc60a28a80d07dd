// Weights of 4 bits times activations that have been made bytes. Each block is summed exactly, and then scaled.
//
// A word of weights holds 8 quantized values of a column. Its low nibbles are the even ones and its high nibbles the
// odd, so each 8 bytes of a row are stored as their even four and then their odd four. After the bytes of a row
// come the scale and the sum of each of its blocks.
#include "cpu/quantized/simd/block_quantized.h"
#include "cpu/quantized/simd/dot/bytes.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int kVectors = 2;
constexpr int kMostRows = FERRULE_HAS_I8MM ? 6 : kRegisters / 4;
constexpr int64_t kQuantsInWord = 8;
// Sums of 16 bits hold no more products. Smaller blocks also round less.
constexpr int64_t kLargestRowBlock = 32;

// A GEMM of few rows does little else but wait for memory, so it asks for weights well before they are needed.
constexpr int64_t kBytesAhead = 4096;

struct RowBlock {
  float scale;
  float sum;  // Of the quantized values.
};

HWY_INLINE int64_t padded_depth(const PackedMatrix& b) { return rounded_up(b.depth, b.quantization.block_size); }
HWY_INLINE int64_t row_block_size(const PackedMatrix& b) {
  return smaller(b.quantization.block_size, kLargestRowBlock);
}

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

// Calls `add(k, even, odd)` with the weights of each word of a block, as bytes. It moves `words` on.
template <class Add>
HWY_INLINE void for_each_word(Range depth, const std::byte*& words, int64_t lane, Add add) {
  const Ints low_nibbles = splat_int(0x0F0F0F0F);
  _Pragma("GCC unroll 1") for (int64_t k = depth.begin; k < depth.end; k += kQuantsInWord, words += kWordRowBytes) {
    prefetch_lines(words + kBytesAhead, kWordRowBytes);
    const Ints both[kVectors] = {load_words(words, lane), load_words(words, lane + kLanes)};
    const Ints even[kVectors] = {hn::And(both[0], low_nibbles), hn::And(both[1], low_nibbles)};
    const Ints odd[kVectors] = {hn::And(hn::ShiftRight<4>(both[0]), low_nibbles),
                                hn::And(hn::ShiftRight<4>(both[1]), low_nibbles)};
    add(k, even, odd);
  }
}

template <int kRows>
HWY_INLINE void sum_block(Ints (&sums)[kRows][kVectors], const int8_t* const (&quants)[kRows], Range depth,
                          const std::byte*& words, int64_t lane) {
  FERRULE_UNROLL for (auto& line : sums) { FERRULE_UNROLL for (Ints& sum : line) sum = hn::Zero(kIntegers); }
  const auto add_half = [&](int64_t k, const Ints* nibbles) FERRULE_INLINED {
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Ints four = splat_group(quants[r] + k);
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) add_nibbles(sums[r][v], nibbles[v], four);
    }
  };
  for_each_word(depth, words, lane, [&](int64_t k, const Ints* even, const Ints* odd) FERRULE_INLINED {
    add_half(k, even);
    add_half(k + 4, odd);
  });
}

#if FERRULE_HAS_I8MM
template <int kRows>
  requires(kRows > 2)
HWY_INLINE void sum_block(Ints (&sums)[kRows][kVectors], const int8_t* const (&quants)[kRows], Range depth,
                          const std::byte*& words, int64_t lane) {
  Ints squares[(kRows + 1) / 2][2 * kVectors];
  FERRULE_UNROLL for (auto& pair : squares) { FERRULE_UNROLL for (Ints& square : pair) square = hn::Zero(kIntegers); }
  for_each_word(depth, words, lane, [&](int64_t k, const Ints* even, const Ints* odd) FERRULE_INLINED {
    FERRULE_UNROLL for (int r = 0; r < kRows; r += 2) {
      const Ints rows(
          vreinterpretq_s32_s8(vcombine_s8(vld1_s8(quants[r] + k), vld1_s8(quants[r + 1 < kRows ? r + 1 : r] + k))));
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
        SignedByteMmla::add(squares[r / 2][2 * v], rows, hn::InterleaveLower(even[v], odd[v]));
        SignedByteMmla::add(squares[r / 2][2 * v + 1], rows, hn::InterleaveUpper(kIntegers, even[v], odd[v]));
      }
    }
  });
  to_rows(squares, sums);
}
#endif

template <int kRows, int kBlockSize>
HWY_NOINLINE void multiply_tile(const GemmBlock& block, int64_t row, int64_t col) {
  const WeightQuantization quantization = block.b.quantization;
  const int64_t depth = padded_depth(block.b);
  const int64_t lane = col % kPanelWidth;
  const int8_t* quants[kRows];
  Vec totals[kRows][kVectors];
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    quants[r] = static_cast<const int8_t*>(block.a.data) + (row + r) * block.a.stride;
    FERRULE_UNROLL for (Vec& total : totals[r]) total = zero();
  }
  const std::byte* words = block.b.data + col / kPanelWidth * block.b.panel_stride;
  const std::byte* header = nullptr;
  for (int64_t start = 0; start < depth; start += kBlockSize) {
    if ((start & (quantization.block_size - 1)) == 0) {
      header = words;
      words += block_header_bytes(quantization);
      if (kRows < kMostRows) prefetch_lines(header + kBytesAhead, kLargestHeaderBytes);
    }
    Ints sums[kRows][kVectors];
    sum_block(sums, quants, {start, start + kBlockSize}, words, lane);
    const int64_t place = depth + start / kBlockSize * int64_t{sizeof(RowBlock)};
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec zeros = load_zeros(header, lane + v * kLanes, quantization);
      const Vec scales = load_scales(header, lane + v * kLanes);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        const RowBlock& own = *reinterpret_cast<const RowBlock*>(quants[r] + place);
        const Vec centered = hn::NegMulAdd(zeros, splat(own.sum), total_of(sums[r][v]));
        totals[r][v] = hn::MulAdd(centered, scales * splat(own.scale), totals[r][v]);
      }
    }
  }
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    float* const target = block.c.data + (row + r) * block.c.stride + col;
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v)
        store_up_to(block.b.cols - col - v * kLanes, totals[r][v], target + v * kLanes);
  }
}

template <int kRows>
HWY_INLINE void multiply_tile_of(const GemmBlock& block, int64_t row, int64_t col) {
  if constexpr (kRows > 1) {
    if (block.rows - row < kRows) return multiply_tile_of<kRows - 1>(block, row, col);
  }
  (row_block_size(block.b) == 16 ? multiply_tile<kRows, 16> : multiply_tile<kRows, 32>)(block, row, col);
}

void multiply_nibbles(const GemmBlock& block) {
  for (int64_t panel = 0; panel < block.b.cols; panel += kPanelWidth) {
    const int64_t end = smaller(panel + kPanelWidth, block.b.cols);
    for (int64_t row = 0; row < block.rows; row += kMostRows) {
      for (int64_t col = panel; col < end; col += kVectors * kLanes) multiply_tile_of<kMostRows>(block, row, col);
    }
  }
}

// `x` has `count` elements, and the rest of the block is zeros.
HWY_INLINE RowBlock quantize_block(const float* x, int64_t count, int64_t size, std::byte* quants) {
  Vec largest = zero();
  Vec poison = zero();  // NaN if any element is not finite.
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec values = load_up_to(count - i, x + i);
    largest = hn::Max(largest, hn::Abs(values));
    poison += values * zero();
  }
  const float magnitude = hn::GetLane(hn::MaxOfLanes(kFloats, largest));
  // What is smaller would overflow its factor, and counts as 0.
  const float factor = magnitude > 1e-30F ? INT8_MAX / magnitude : 0;
  uint64_t bytes[kLargestRowBlock / kQuantsInWord];
  Vec sum = poison;
  for (int64_t i = 0; i < size; i += kLanes) {
    const Ints bits = low_bits_of_rounded(load_up_to(count - i, x + i) * splat(factor));
    sum += hn::BitCast(kFloats, bits) - hn::BitCast(kFloats, low_bits_of_rounded(zero()));
    store_bytes(bits, reinterpret_cast<uint8_t*>(bytes) + i, Whole());
  }
  for (int64_t i = 0; i < size / kQuantsInWord; ++i) {
    // Two swaps sort 8 bytes into the even and the odd ones.
    uint64_t word = bytes[i];
    uint64_t swap = (word ^ (word >> 8)) & 0x0000FF000000FF00;
    word ^= swap ^ (swap << 8);
    swap = (word ^ (word >> 16)) & 0x00000000FFFF0000;
    word ^= swap ^ (swap << 16);
    __builtin_memcpy(quants + i * kQuantsInWord, &word, sizeof(word));
  }
  return {magnitude / INT8_MAX, sum_of_lanes(sum)};
}

int64_t quantized_row_bytes(const PackedMatrix& b) {
  return padded_depth(b) + padded_depth(b) / row_block_size(b) * int64_t{sizeof(RowBlock)};
}

void quantize_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const int64_t size = row_block_size(b);
  const int64_t depth = padded_depth(b);
  for (int64_t row = 0; row < rows; ++row, packed += quantized_row_bytes(b)) {
    const float* const x = static_cast<const float*>(source.data) + row * source.stride;
    auto* blocks = reinterpret_cast<RowBlock*>(packed + depth);
    for (int64_t k = 0; k < depth; k += size) *blocks++ = quantize_block(x + k, b.depth - k, size, packed + k);
  }
}

constexpr LeftFormat kBlocksOfBytes{quantized_row_bytes, quantize_rows};

double nibble_cost(const GemmShape& shape) { return cycles_for(shape, 0.5 * static_cast<double>(shape.rows + 1)); }

}  // namespace

/// For weights of 4 bits alone.
extern constinit const GemmKernel kBlockQuantizedGemmOfInt8{.name = "block-quantized gemm",
                                                            .accuracy = Accuracy::kInt8Activations,
                                                            .tile = {kMostRows, kPanelWidth},
                                                            .left = &kBlocksOfBytes,
                                                            .right = &FERRULE_VECTOR_ISA::kBlockQuantizedPanels,
                                                            .epilogue = RegisterEpilogue::kNothing,
                                                            .run = multiply_nibbles,
                                                            .cost = nibble_cost};

}  // namespace ferrule::cpu::FERRULE_ISA
