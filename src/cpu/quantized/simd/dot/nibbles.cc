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
constexpr int kMostRows = FERRULE_HAS_I8MM || kRegisters == 16 ? 6 : 8;
// With more registers, the nibbles of a word serve more rows and stay at hand.
constexpr bool kMayUnpack = kRegisters == 16;
constexpr int64_t kQuantsInWord = 8;
constexpr int32_t kLowNibbles = 0x0F0F0F0F;
// Sums of 16 bits hold no more products. Smaller blocks also round less.
constexpr int64_t kLargestRowBlock = 32;

// A GEMM of few rows does little else but wait for memory, so it asks for weights well before they are needed.
constexpr int64_t kBytesAhead = 2048;

struct RowBlock {
  float scale;
  float negated_sum;  // Of the quantized values.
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

HWY_INLINE void start_sum(Ints& sum, Ints nibbles, Ints quants) {
#if FERRULE_PAIRS_SATURATE
  asm("vpmaddubsw %2, %1, %0" : "=v"(sum.raw) : "v"(nibbles.raw), "v"(quants.raw));
#else
  sum = hn::Zero(kIntegers);
  add_nibbles(sum, nibbles, quants);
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

// The even or the odd weights of a vector of words, as bytes.
template <bool kOdd>
HWY_INLINE Ints load_nibbles(const std::byte* words, int64_t lane) {
#if HWY_TARGET == HWY_AVX2
  // Left to choose, GCC keeps the words and the mask in registers, and spills sums for them.
  alignas(32) static constexpr uint32_t kMask[kLanes] = {kLowNibbles, kLowNibbles, kLowNibbles, kLowNibbles,
                                                         kLowNibbles, kLowNibbles, kLowNibbles, kLowNibbles};
  const auto& source = *reinterpret_cast<const __m256i_u*>(words + lane * sizeof(uint32_t));
  __m256i raw;
  if constexpr (kOdd) {
    asm("vmovdqu %1, %0\n\tvpsrld $4, %0, %0\n\tvpand %2, %0, %0" : "=x"(raw) : "m"(source), "m"(kMask));
  } else {
    asm("vmovdqu %1, %0\n\tvpand %2, %0, %0" : "=x"(raw) : "m"(source), "m"(kMask));
  }
  return Ints{raw};
#else
  const Ints both = load_words(words, lane);
  return hn::And(kOdd ? hn::ShiftRight<4>(both) : both, splat_int(kLowNibbles));
#endif
}

// Each of these two gives the weights of a panel as bytes, for a row of words after another.
struct PackedNibbles {
  template <bool kOdd>
  HWY_INLINE Ints load(int64_t row, int64_t lane) const {
    return load_nibbles<kOdd>(words + row * kWordRowBytes, lane);
  }

  const std::byte* words;
};

struct UnpackedNibbles {
  template <bool kOdd>
  HWY_INLINE Ints load(int64_t row, int64_t lane) const {
    return load_words(bytes + (2 * row + kOdd) * kWordRowBytes, lane);
  }

  const std::byte* bytes;
};

// Into the scratch memory. The headers stay where they are.
void unpack_panel(const GemmBlock& block, int64_t col) {
  const WeightQuantization quantization = block.b.quantization;
  const int64_t depth = padded_depth(block.b);
  const std::byte* words = block.b.data + col / kPanelWidth * block.b.panel_stride;
  auto* bytes = reinterpret_cast<int32_t*>(block.scratch);
  for (int64_t k = 0; k < depth; k += kQuantsInWord, words += kWordRowBytes, bytes += 2 * kPanelWidth) {
    if ((k & (quantization.block_size - 1)) == 0) words += block_header_bytes(quantization);
    prefetch_lines(words + kBytesAhead, kWordRowBytes + kCacheLine);
    FERRULE_UNROLL for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
      hn::StoreU(load_nibbles<false>(words, lane), kIntegers, bytes + lane);
      hn::StoreU(load_nibbles<true>(words, lane), kIntegers, bytes + kPanelWidth + lane);
    }
  }
}

template <int kBlockSize, int kRows, class Nibbles>
HWY_INLINE void sum_block(Ints (&sums)[kRows][kVectors], const int8_t* const (&quants)[kRows], int64_t start,
                          Nibbles weights, int64_t lane) {
  const auto add_half = [&]<bool kOdd>(int64_t k) FERRULE_INLINED {
    const Ints nibbles[kVectors] = {weights.template load<kOdd>(k / kQuantsInWord, lane),
                                    weights.template load<kOdd>(k / kQuantsInWord, lane + kLanes)};
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Ints four = splat_group(quants[r] + start + k);
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) k == 0 ? start_sum(sums[r][v], nibbles[v], four)
                                                               : add_nibbles(sums[r][v], nibbles[v], four);
    }
  };
  FERRULE_UNROLL for (int64_t k = 0; k < kBlockSize; k += kQuantsInWord) {
    add_half.template operator()<false>(k);
    add_half.template operator()<true>(k + 4);
  }
}

#if FERRULE_HAS_I8MM
template <int kBlockSize, int kRows, class Nibbles>
  requires(kRows > 2)
HWY_INLINE void sum_block(Ints (&sums)[kRows][kVectors], const int8_t* const (&quants)[kRows], int64_t start,
                          Nibbles weights, int64_t lane) {
  Ints squares[(kRows + 1) / 2][2 * kVectors];
  FERRULE_UNROLL for (auto& pair : squares) { FERRULE_UNROLL for (Ints& square : pair) square = hn::Zero(kIntegers); }
  FERRULE_UNROLL for (int64_t within = 0; within < kBlockSize; within += kQuantsInWord) {
    const int64_t k = start + within;
    const Ints even[kVectors] = {weights.template load<false>(within / kQuantsInWord, lane),
                                 weights.template load<false>(within / kQuantsInWord, lane + kLanes)};
    const Ints odd[kVectors] = {weights.template load<true>(within / kQuantsInWord, lane),
                                weights.template load<true>(within / kQuantsInWord, lane + kLanes)};
    FERRULE_UNROLL for (int r = 0; r < kRows; r += 2) {
      const Ints rows(
          vreinterpretq_s32_s8(vcombine_s8(vld1_s8(quants[r] + k), vld1_s8(quants[r + 1 < kRows ? r + 1 : r] + k))));
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
        SignedByteMmla::add(squares[r / 2][2 * v], rows, hn::InterleaveLower(even[v], odd[v]));
        SignedByteMmla::add(squares[r / 2][2 * v + 1], rows, hn::InterleaveUpper(kIntegers, even[v], odd[v]));
      }
    }
  }
  to_rows(squares, sums);
}
#endif

// Some rows times two vectors of columns, a block of the depth at a time.
template <int kRows, int kBlockSize, bool kIsUnpacked>
class NibbleTile {
 public:
  HWY_INLINE NibbleTile(const GemmBlock& block, int64_t row, int64_t col)
      : block_(block), row_(row), col_(col), words_(block.b.data + col / kPanelWidth * block.b.panel_stride) {
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) quants_[r] =
        static_cast<const int8_t*>(block.a.data) + (row + r) * block.a.stride;
  }

  // `place` is that of the block's RowBlock in each row.
  HWY_INLINE void add_block(int64_t start, int64_t place, WeightQuantization quantization,
                            Vec (&totals)[kRows][kVectors]) {
    constexpr int64_t kBytes = kBlockSize / kQuantsInWord * kWordRowBytes;
    const int64_t lane = static_cast<uint64_t>(col_) % kPanelWidth;
    if (!kIsUnpacked && row_ == 0) prefetch_lines(words_ + kBytesAhead, kBytes + kLargestHeaderBytes);
    if ((start & (quantization.block_size - 1)) == 0) {
      header_ = words_;
      words_ += block_header_bytes(quantization);
    }
    Ints sums[kRows][kVectors];
    if constexpr (kIsUnpacked) {
      sum_block<kBlockSize>(sums, quants_, start, UnpackedNibbles{block_.scratch + start * kPanelWidth}, lane);
    } else {
      sum_block<kBlockSize>(sums, quants_, start, PackedNibbles{words_}, lane);
    }
    words_ += kBytes;
    // The sums need the registers more.
    if constexpr (2 * kRows * kVectors + 4 > kRegisters) asm("" : "+m"(totals));

    // One pass for each operation leaves the fewest values in registers.
    const auto for_each_sum = [&](auto body) FERRULE_INLINED {
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v)
            body(r, v, *reinterpret_cast<const RowBlock*>(quants_[r] + place));
      }
    };
    Vec centered[kRows][kVectors];
    for_each_sum([&](int r, int v, const RowBlock&) FERRULE_INLINED { centered[r][v] = total_of(sums[r][v]); });
    const Vec zeros[kVectors] = {load_zeros(header_, lane, quantization),
                                 load_zeros(header_, lane + kLanes, quantization)};
    for_each_sum([&](int r, int v, const RowBlock& own)
                     FERRULE_INLINED { accumulate(centered[r][v], zeros[v], splat(own.negated_sum)); });
    const Vec scales[kVectors] = {load_scales(header_, lane, quantization),
                                  load_scales(header_, lane + kLanes, quantization)};
    for_each_sum([&](int r, int v, const RowBlock& own) FERRULE_INLINED {
      totals[r][v] = hn::MulAdd(centered[r][v] * scales[v], splat(own.scale), totals[r][v]);
    });
  }

  HWY_INLINE void store(const Vec (&totals)[kRows][kVectors]) const {
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      float* const target = block_.c.data + (row_ + r) * block_.c.stride + col_;
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v)
          store_up_to(block_.b.cols - col_ - v * kLanes, totals[r][v], target + v * kLanes);
    }
  }

 private:
  const GemmBlock& block_;
  int64_t row_;
  int64_t col_;
  const std::byte* words_;
  const std::byte* header_ = nullptr;
  const int8_t* quants_[kRows];
};

// There is a tile for each of `cols`. Several are as many streams, which a core reads faster than one.
template <int kRows, int kBlockSize, bool kIsUnpacked, class... Col>
HWY_NOINLINE void multiply_tiles(const GemmBlock& block, int64_t row, Col... cols) {
  constexpr int64_t kTiles = sizeof...(cols);
  const WeightQuantization quantization = block.b.quantization;
  const int64_t depth = padded_depth(block.b);
  NibbleTile<kRows, kBlockSize, kIsUnpacked> tiles[] = {{block, row, cols}...};
  Vec totals[kTiles][kRows][kVectors];
  FERRULE_UNROLL for (auto& tile : totals) {
    FERRULE_UNROLL for (auto& line : tile) { FERRULE_UNROLL for (Vec& total : line) total = zero(); }
  }
  for (int64_t start = 0, place = depth; start < depth; start += kBlockSize, place += sizeof(RowBlock)) {
    FERRULE_UNROLL for (int i = 0; i < kTiles; ++i) tiles[i].add_block(start, place, quantization, totals[i]);
  }
  FERRULE_UNROLL for (int i = 0; i < kTiles; ++i) tiles[i].store(totals[i]);
}

// Takes the two halves of the panels side by side. Returns the columns done.
template <int kRows>
int64_t multiply_in_two_streams(const GemmBlock& block) {
  const int64_t half = row_block_size(block.b) == kLargestRowBlock ? block.b.cols / kPanelWidth / 2 * kPanelWidth : 0;
  for (int64_t col = 0; col < half; col += kVectors * kLanes)
    multiply_tiles<kRows, kLargestRowBlock, false>(block, 0, col, half + col);
  return 2 * half;
}

// Whether there are enough tiles to unpack a panel once for all. None is then short by more than a row.
HWY_INLINE bool unpacks(const GemmBlock& block) {
  return kMayUnpack && block.rows >= kMostRows * kMostRows && row_block_size(block.b) == kLargestRowBlock;
}

template <int kRows = kMostRows>
HWY_INLINE void multiply_tile_of(int64_t rows, const GemmBlock& block, int64_t row, int64_t col) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_tile_of<kRows - 1>(rows, block, row, col);
  }
  if constexpr (kMayUnpack && kRows >= kMostRows - 1) {
    if (unpacks(block)) return multiply_tiles<kRows, kLargestRowBlock, true>(block, row, col);
  }
  row_block_size(block.b) == 16 ? multiply_tiles<kRows, 16, false>(block, row, col)
                                : multiply_tiles<kRows, 32, false>(block, row, col);
}

// Rows are shared out evenly, since each tile unpacks the weights anew.
void multiply_nibbles(const GemmBlock& block) {
  const int64_t tiles = (block.rows + kMostRows - 1) / kMostRows;
  const int64_t height = block.rows / tiles;
  const int64_t tall_tiles = block.rows % tiles;
  const int64_t done = block.rows == 1   ? multiply_in_two_streams<1>(block)
                       : block.rows == 2 ? multiply_in_two_streams<2>(block)
                                         : 0;
  for (int64_t panel = done; panel < block.b.cols; panel += kPanelWidth) {
    if (unpacks(block)) unpack_panel(block, panel);
    const int64_t end = smaller(panel + kPanelWidth, block.b.cols);
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t rows = height + (tile < tall_tiles ? 1 : 0);
      for (int64_t col = panel; col < end; col += kVectors * kLanes) multiply_tile_of(rows, block, row, col);
      row += rows;
    }
  }
}

// Sorts each 8 bytes into the even and the odd ones.
HWY_INLINE void deinterleave_bytes(const uint8_t* bytes, int64_t count, uint8_t* sorted) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < count; ++i) sorted[i / 8 * 8 + i % 2 * 4 + i % 8 / 2] = bytes[i];
#else
  const hn::Full64<uint8_t> eight;
  alignas(8) static constexpr uint8_t kOrder[8] = {0, 2, 4, 6, 1, 3, 5, 7};
  FERRULE_UNROLL for (int64_t i = 0; i < count; i += 8)
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(eight, bytes + i), hn::Load(eight, kOrder)), eight, sorted + i);
#endif
}

template <int kSize>
HWY_INLINE RowBlock quantize_block(const float* x, std::byte* quants) {
  Vec largest = zero();
  Vec sum = zero();  // It starts as NaN if any element is not finite.
  FERRULE_UNROLL for (int64_t i = 0; i < kSize; i += kLanes) {
    largest = hn::Max(largest, hn::Abs(Whole::load(x + i)));
    sum = hn::MulAdd(Whole::load(x + i), zero(), sum);
  }
  largest = hn::MaxOfLanes(kFloats, largest);
  // What is smaller would overflow its factor, and counts as 0.
  const Vec factor = hn::IfThenElseZero(largest > splat(1e-30F), splat(INT8_MAX) / largest);
  uint8_t bytes[kSize];
  FERRULE_UNROLL for (int64_t i = 0; i < kSize; i += kLanes) {
    const Ints bits = low_bits_of_rounded(Whole::load(x + i) * factor);
    sum -= hn::BitCast(kFloats, bits) - hn::BitCast(kFloats, low_bits_of_rounded(zero()));
    store_bytes(bits, bytes + i, Whole());
  }
  deinterleave_bytes(bytes, kSize, reinterpret_cast<uint8_t*>(quants));
  return {hn::GetLane(largest) / INT8_MAX, sum_of_lanes(sum)};
}

template <int kSize>
void quantize_row(const float* x, const PackedMatrix& b, std::byte* packed) {
  const int64_t depth = padded_depth(b);
  auto* blocks = reinterpret_cast<RowBlock*>(packed + depth);
  int64_t k = 0;
  for (const int64_t whole = b.depth; k + kSize <= whole; k += kSize)
    *blocks++ = quantize_block<kSize>(x + k, packed + k);
  for (; k < depth; k += kSize) {
    float padded[kSize] = {};
    for (int64_t i = k; i < b.depth; ++i) padded[i - k] = x[i];
    *blocks++ = quantize_block<kSize>(padded, packed + k);
  }
}

int64_t quantized_row_bytes(const PackedMatrix& b) {
  return padded_depth(b) + padded_depth(b) / row_block_size(b) * int64_t{sizeof(RowBlock)};
}

void quantize_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const auto quantize = row_block_size(b) == 16 ? quantize_row<16> : quantize_row<32>;
  for (int64_t row = 0; row < rows; ++row, packed += quantized_row_bytes(b))
    quantize(static_cast<const float*>(source.data) + row * source.stride, b, packed);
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
                                                            .scratch_per_depth = kMayUnpack ? kPanelWidth : 0,
                                                            .run = multiply_nibbles,
                                                            .cost = nibble_cost};

}  // namespace ferrule::cpu::FERRULE_ISA
