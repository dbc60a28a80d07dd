// The GEMM kernels that widen block-quantized weights to floats: in registers for a few rows, and otherwise a panel at
// a time into the cache.
#include "cpu/quantized/simd/block_quantized.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int64_t kMostGemvRows = 3;
// So much of a widened panel stays in the first-level cache.
constexpr int64_t kDepthInCache = kLanes == 16 ? 128 : 256;

int64_t panel_bytes(int64_t depth, WeightQuantization quantization) {
  const int64_t block_bytes =
      block_header_bytes(quantization) + quantization.block_size * quantization.bits / 32 * kWordRowBytes;
  return rounded_up(depth, quantization.block_size) / quantization.block_size * block_bytes;
}

void pack_blocks(const BlockQuantizedColumns& source, const PackedMatrix& target, std::byte* panels) {
  const WeightQuantization quantization = target.quantization;
  const int64_t blocks = rounded_up(target.depth, quantization.block_size) / quantization.block_size;
  const int64_t words = quantization.block_size * quantization.bits / 32;
  const int64_t zero_bytes = (blocks * quantization.bits + 7) / 8;
  for (int64_t first = 0; first < target.cols; first += kPanelWidth) {
    const int64_t cols = smaller(kPanelWidth, target.cols - first);
    std::byte* next = panels + first / kPanelWidth * target.panel_stride;
    const auto write_row = [&](auto element_of) {
      using Element = decltype(element_of(0));
      for (int64_t i = 0; i < kPanelWidth; ++i)
        reinterpret_cast<Element*>(next)[i] = i < cols ? element_of(first + i) : 0;
      next += kPanelWidth * sizeof(Element);
    };
    for (int64_t block = 0; block < blocks; ++block) {
      if (quantization.has_fp16_scales) {
        write_row([&](int64_t col) { return static_cast<const uint16_t*>(source.scales)[col * blocks + block]; });
      } else {
        write_row([&](int64_t col) { return static_cast<const float*>(source.scales)[col * blocks + block]; });
      }
      if (quantization.has_zeros) {
        write_row([&](int64_t col) {
          const int64_t bit = block * quantization.bits;
          const int zero = source.zeros[col * zero_bytes + bit / 8] >> bit % 8 & ((1 << quantization.bits) - 1);
          // A bfloat16 holds every byte.
          return static_cast<uint16_t>(__builtin_bit_cast(uint32_t, static_cast<float>(zero)) >> 16);
        });
      }
      for (int64_t index = block * words; index < (block + 1) * words; ++index) {
        write_row([&](int64_t col) {
          uint32_t word = 0;
          __builtin_memcpy(&word, source.quants + (col * blocks * words + index) * sizeof(word), sizeof(word));
          return word;
        });
      }
    }
  }
}

template <int kBits>
HWY_INLINE Vec centered_quant(Ints words, int index, Vec zero) {
  const auto shifted = hn::BitCast(kIntegers, hn::ShiftRightSame(hn::BitCast(kWords, words), index * kBits));
  return to_floats((index + 1) * kBits == 32 ? shifted : hn::And(shifted, splat_int((1 << kBits) - 1))) - zero;
}

template <int kBits>
void dequantize_panel(const std::byte* panel, const PackedMatrix& b, int64_t bytes_ahead, float* floats) {
  constexpr int kQuants = 32 / kBits;
  const WeightQuantization quantization = b.quantization;
  const int64_t depth = b.depth;
  for (int64_t k = 0; k < depth;) {
    const std::byte* const header = panel;
    prefetch_lines(header + bytes_ahead, kLargestHeaderBytes);
    panel += block_header_bytes(quantization);
    for (const int64_t end = smaller(k + quantization.block_size, depth); k < end;
         k += kQuants, panel += kWordRowBytes) {
      prefetch_lines(panel + bytes_ahead, kWordRowBytes);
      FERRULE_UNROLL for (int64_t col = 0; col < kPanelWidth; col += kLanes) {
        const Vec zero = load_zeros(header, col, quantization);
        const Vec scale = load_scales(header, col, quantization);
        const Ints quants = load_words(panel, col);
        FERRULE_UNROLL for (int i = 0; i < kQuants; ++i) {
          Whole::store(centered_quant<kBits>(quants, i, zero) * scale, floats + (k + i) * kPanelWidth + col);
        }
      }
    }
  }
}

int64_t padded_row_bytes(const PackedMatrix& b) {
  return rounded_up(b.depth, b.quantization.block_size) * int64_t{sizeof(float)};
}

void pad_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const int64_t bytes = b.depth * int64_t{sizeof(float)};
  for (int64_t row = 0; row < rows; ++row, packed += padded_row_bytes(b)) {
    __builtin_memcpy(packed, static_cast<const float*>(source.data) + row * source.stride, bytes);
    __builtin_memset(packed + bytes, 0, padded_row_bytes(b) - bytes);
  }
}

constexpr LeftFormat kWholeBlocks{padded_row_bytes, pad_rows};

// Even and odd quantized values have sums of their own, to hide the latency of an addition.
template <int kBits, int kRows>
void multiply_rows(const GemmBlock& block) {
  constexpr int kQuants = 32 / kBits;
  const PackedMatrix b = block.b;
  const Rows a{static_cast<const float*>(block.a.data), block.a.stride / int64_t{sizeof(float)}};
  for (int64_t col = 0; col < b.cols; col += kLanes) {
    const int64_t lane = col % kPanelWidth;
    const std::byte* next = b.data + col / kPanelWidth * b.panel_stride;
    const auto prefetch_next_panel = [&] { __builtin_prefetch(next + b.panel_stride + lane * sizeof(float), 0, 2); };
    Vec totals[kRows];
    FERRULE_UNROLL for (Vec& total : totals) total = zero();
    for (int64_t k = 0; k < b.depth;) {
      const std::byte* const header = next;
      prefetch_next_panel();
      if (b.quantization.has_zeros)
        __builtin_prefetch(header + b.panel_stride + scale_row_bytes(b.quantization) + 2 * lane, 0, 2);
      next += block_header_bytes(b.quantization);
      const Vec middle = load_zeros(header, lane, b.quantization);
      Vec sums[kRows][2];
      FERRULE_UNROLL for (auto& pair : sums) pair[0] = pair[1] = zero();
      for (const int64_t end = k + b.quantization.block_size; k < end; k += kQuants, next += kWordRowBytes) {
        prefetch_next_panel();
        const Ints quants = load_words(next, lane);
        FERRULE_UNROLL for (int i = 0; i < kQuants; ++i) {
          const Vec weights = centered_quant<kBits>(quants, i, middle);
          FERRULE_UNROLL for (int r = 0; r < kRows; ++r)
              accumulate(sums[r][i % 2], splat(a.data[r * a.stride + k + i]), weights);
        }
      }
      const Vec scale = load_scales(header, lane, b.quantization);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) accumulate(totals[r], sums[r][0] + sums[r][1], scale);
    }
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r)
        store_up_to(b.cols - col, totals[r], block.c.data + r * block.c.stride + col);
  }
}

void multiply_few_rows(const GemmBlock& block) {
  static constexpr void (*kByBitsAndRows[2][kMostGemvRows])(const GemmBlock&) = {
      {multiply_rows<4, 1>, multiply_rows<4, 2>, multiply_rows<4, 3>},
      {multiply_rows<8, 1>, multiply_rows<8, 2>, multiply_rows<8, 3>}};
  kByBitsAndRows[block.b.quantization.bits / 8][block.rows - 1](block);
}

// Widening a vector in registers takes four instructions.
double gemv_cost(const GemmShape& shape) {
  return shape.rows > kMostGemvRows ? kInfinity : cycles_for(shape, static_cast<double>(shape.rows + 4));
}
double gemm_cost(const GemmShape& shape) {
  return cycles_for(shape, static_cast<double>(shape.rows + kInstructionsToWiden));
}

}  // namespace

void multiply_widened_panels(const GemmBlock& block, int64_t depth_at_once, void (*multiply)(const GemmBlock&)) {
  const PackedMatrix& b = block.b;
  const int64_t piece_depth = rounded_up(depth_at_once, b.quantization.block_size);
  const int64_t piece_bytes = panel_bytes(piece_depth, b.quantization);
  const auto widen = b.quantization.bits == 4 ? dequantize_panel<4> : dequantize_panel<8>;
  GemmBlock piece = block;
  piece.b.data = block.scratch;
  piece.next_b = nullptr;
  for (int64_t col = 0; col < b.cols; col += kPanelWidth) {
    piece.b.cols = smaller(kPanelWidth, b.cols - col);
    piece.c.data = block.c.data + col;
    for (int i = 0; i < 2; ++i)
      piece.addends[i] = {block.addends[i].data ? block.addends[i].data + col : nullptr, block.addends[i].stride};
    const std::byte* panel = b.data + col / kPanelWidth * b.panel_stride;
    for (int64_t k = 0; k < b.depth; k += piece_depth, panel += piece_bytes) {
      piece.b.depth = smaller(piece_depth, b.depth - k);
      if (b.kernel->left) {
        piece.a.offset = k;
      } else {
        piece.a.data = static_cast<const float*>(block.a.data) + k;
      }
      piece.clamp = k + piece_depth < b.depth ? Clamp() : block.clamp;
      widen(panel, piece.b, piece_bytes, reinterpret_cast<float*>(block.scratch));
      multiply(piece);
      piece.addends[0] = {piece.c.data, piece.c.stride};
      piece.addends[1] = {};
    }
  }
}

constinit const PanelFormat kBlockQuantizedPanels{
    .name = "blocks", .type = WeightType::kBlockQuantized, .panel_bytes = panel_bytes, .pack_blocks = pack_blocks};

extern constinit const GemmKernel kBlockQuantizedGemv{.name = "block-quantized gemm",
                                                      .tile = {kMostGemvRows, kPanelWidth},
                                                      .left = &kWholeBlocks,
                                                      .right = &kBlockQuantizedPanels,
                                                      .epilogue = RegisterEpilogue::kNothing,
                                                      .run = multiply_few_rows,
                                                      .cost = gemv_cost};

extern constinit const GemmKernel kBlockQuantizedGemm{
    .name = "block-quantized gemm",
    .tile = {kTileRows, kPanelWidth},
    .right = &kBlockQuantizedPanels,
    .epilogue = RegisterEpilogue::kScaleAndAddends,

    .scratch_per_depth = kPanelWidth * sizeof(float),
    .run = [](const GemmBlock& block) { multiply_widened_panels(block, kDepthInCache, multiply_floats); },
    .cost = gemm_cost};

}  // namespace ferrule::cpu::FERRULE_ISA
