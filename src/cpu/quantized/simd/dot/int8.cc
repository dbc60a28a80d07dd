// The GEMM kernel for bytes. Register tiles leave their sums in a small buffer, from which the output stage takes them.
#include "cpu/gemm/simd/dot/int16_dot.h"
#include "cpu/quantized/simd/dot/int8_formats.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Two groups at a time take more registers.
constexpr int kTallestTile = FERRULE_PAIRS_SATURATE ? 4 : kTileRows;
constexpr int64_t kRowsAtOnce = 48;

struct Prefetch {
  const char* next;
  int64_t step;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Quant* a, int64_t stride, int64_t tiles, int64_t depth, const int8_t* panel,
                                 [[maybe_unused]] const int32_t* schedule, int32_t* target, Prefetch& prefetch) {
  const char* ahead = prefetch.next;
  const int64_t ahead_step = prefetch.step;
  for (; tiles > 0; --tiles) {
    Ints sums[kRows][kVectors];
#if FERRULE_HAS_I8MM
    sum_with_mmla<SignedByteMmla>(sums, reinterpret_cast<const std::byte*>(a), stride,
                                  reinterpret_cast<const std::byte*>(panel), depth, ahead, ahead_step);
    a += kRows * stride;
#else
    const Quant* rows[kRows];
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(a, stride)) rows[r] = a;
    FERRULE_UNROLL for (auto& row : sums) { FERRULE_UNROLL for (Ints& sum : row) sum = hn::Zero(kIntegers); }
    const auto add_group = [&](int64_t k) FERRULE_INLINED {
      Ints weights[kVectors];
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
          load_groups(panel + k * kPanelWidth + v * kGroup * kLanes);
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints quants = splat_group(rows[r] + k);
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) add_dot(sums[r][v], quants, weights[v]);
      }
    };
#if FERRULE_PAIRS_SATURATE
    const int32_t* const starts = schedule + kScheduleHead;
    const int32_t* const small = starts + schedule[0];
    const int32_t* const large = small + schedule[1];
    for (const int32_t* k = starts; k < small; k += 2, ahead += 2 * ahead_step) {
      const int64_t first = k[0];
      const int64_t second = k[1];
      Ints weights[kVectors][2];
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
        weights[v][0] = load_groups(panel + first * kPanelWidth + v * kGroup * kLanes);
        weights[v][1] = load_groups(panel + second * kPanelWidth + v * kGroup * kLanes);
      }
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints quants[2] = {splat_group(rows[r] + first), splat_group(rows[r] + second)};
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v)
            add_two_dots(sums[r][v], quants, weights[v][0], weights[v][1]);
      }
      __builtin_prefetch(ahead, 0, 2);
    }
    for (const int32_t* k = small; k < large; ++k, ahead += ahead_step) {
      add_group(*k);
      __builtin_prefetch(ahead, 0, 2);
    }
    // Widened to 16 bits, nothing can saturate. The even bytes and the odd ones are each a pair.
    const auto add_widened = [&](auto widen) FERRULE_INLINED {
      for (const int32_t* k = large; k < starts + depth / kGroup; ++k, ahead += ahead_step / 2) {
        Ints weights[kVectors];
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
            widen(load_groups(panel + *k * kPanelWidth + v * kGroup * kLanes), int16_t{});
        FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
          const Ints quants = widen(splat_group(rows[r] + *k), uint16_t{});
          FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) Int16Dot::add(sums[r][v], quants, weights[v]);
        }
        __builtin_prefetch(ahead, 0, 2);
      }
    };
    add_widened([]<class Wide>(Ints bytes, Wide) FERRULE_INLINED { return even_bytes_as<Wide>(bytes); });
    add_widened([]<class Wide>(Ints bytes, Wide) FERRULE_INLINED { return odd_bytes_as<Wide>(bytes); });
#else
    for (int64_t k = 0; k < depth; k += kIntegerDepthUnit, ahead += ahead_step) {
      FERRULE_UNROLL for (int64_t u = 0; u < kIntegerDepthUnit; u += kGroup) add_group(k + u);
      __builtin_prefetch(ahead, 0, 2);
    }
#endif
#endif
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r, target += kPanelWidth) {
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], kIntegers, target + v * kLanes);
    }
  }
  prefetch.next = ahead;
}

template <int kRows = kTallestTile, int kVectors = kPanelVectors, class... Arguments>
HWY_INLINE void multiply_tiles_of(int64_t rows, int64_t vectors, Arguments&&... arguments) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_tiles_of<kRows - 1, kVectors>(rows, vectors, arguments...);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_tiles_of<kRows, kVectors - 1>(rows, vectors, arguments...);
  }
  multiply_tiles<kRows, kVectors>(arguments...);
}

void multiply_bytes(const GemmBlock& block) {
  alignas(kCacheLine) int32_t sums[kRowsAtOnce * kPanelWidth];
  const PackedMatrix& b = block.b;
  const PanelParts parts(b.depth, b.quantization);
  // Rows are shared out evenly, since a tile of one or two would run at a fraction of the speed.
  const int64_t tiles = (block.rows + kTallestTile - 1) / kTallestTile;
  const int64_t tall_tiles = block.rows % tiles;
  const std::byte* panel = b.data;
  for (int64_t col = 0; col < b.cols; col += kPanelWidth, panel += b.panel_stride) {
    const int64_t cols = smaller(kPanelWidth, b.cols - col);
    const void* const next = col + kPanelWidth < b.cols ? panel + b.panel_stride : block.next_b;
    Prefetch prefetch{static_cast<const char*>(next ? next : panel),
                      next ? (kDepthStep * kPanelWidth + tiles - 1) / tiles : 0};
    for (int64_t tile = 0, row = 0; tile < tiles;) {
      const int64_t height = block.rows / tiles + (tile < tall_tiles ? 1 : 0);
      const int64_t count = smaller(kRowsAtOnce / kTallestTile, (tile < tall_tiles ? tall_tiles : tiles) - tile);
      const std::byte* const a = static_cast<const std::byte*>(block.a.data) + row * block.a.stride;
      multiply_tiles_of(height, (cols + kLanes - 1) / kLanes, reinterpret_cast<const Quant*>(a),
                        block.a.stride / int64_t{sizeof(Quant)}, count, parts.depth,
                        reinterpret_cast<const int8_t*>(panel),
                        reinterpret_cast<const int32_t*>(panel + parts.schedule), sums, prefetch);
      finish_byte_sums(sums, kPanelWidth, {row, row + count * height}, {col, col + cols}, block);
      tile += count;
      row += count * height;
    }
  }
}

double cost(const GemmShape& shape) {
  return cycles_for(shape, static_cast<double>(shape.rows) * (FERRULE_DOTS_BYTES ? 1 : 3) / kPanelGroup);
}

}  // namespace

extern constinit const GemmKernel kInt8Gemm{.name = "integer gemm",
                                            .tile = {kTallestTile, kPanelWidth},
                                            .left = &kRowsOfBytes,
                                            .right = &kPanelsOfBytes,
                                            .epilogue = RegisterEpilogue::kBias,
                                            .run = multiply_bytes,
                                            .cost = cost};

}  // namespace ferrule::cpu::FERRULE_ISA
