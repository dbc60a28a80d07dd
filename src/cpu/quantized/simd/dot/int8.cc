// The GEMM kernel for bytes. Register tiles leave their sums in a small buffer, from which the output stage takes them.
//
// A panel has signed weights: for each group of the depth, those of one column and then those of the next. Then come
// the sum of each column, its zero point negated if there are any, and the schedule where pairs saturate.
// A packed row is followed by its sum, if the weights have zero points.
#include "cpu/gemm/simd/tile.h"
#include "cpu/quantized/integer_schedule.h"
#include "cpu/quantized/simd/dot/bytes.h"
#include "cpu/quantized/simd/output_stage.h"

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
    const Quant* rows[kRows];
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(a, stride)) rows[r] = a;
    Ints sums[kRows][kVectors];
    FERRULE_UNROLL for (auto& row : sums) { FERRULE_UNROLL for (Ints& sum : row) sum = hn::Zero(kIntegers); }
    const auto add_group = [&](int64_t k, auto select) FERRULE_INLINED {
      Ints weights[kVectors];
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
          select(load_groups(panel + k * kPanelWidth + v * kGroup * kLanes));
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Ints quants = splat_group(rows[r] + k);
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) add_dot(sums[r][v], quants, weights[v]);
      }
    };
    const auto all = [](Ints weights) FERRULE_INLINED { return weights; };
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
      add_group(*k, all);
      __builtin_prefetch(ahead, 0, 2);
    }
    // With one weight of each pair at a time, nothing can saturate.
    static constexpr uint32_t kHalves[] = {0x00FF00FF, 0xFF00FF00};
    for (const uint32_t& half : kHalves) {
      for (const int32_t* k = large; k < starts + depth / kGroup; ++k, ahead += ahead_step / 2) {
        add_group(*k, [&](Ints weights) FERRULE_INLINED { return hn::And(weights, splat_group(&half)); });
        __builtin_prefetch(ahead, 0, 2);
      }
    }
#else
    for (int64_t k = 0; k < depth; k += kIntegerDepthUnit, ahead += ahead_step) {
      FERRULE_UNROLL for (int64_t u = 0; u < kIntegerDepthUnit; u += kGroup) add_group(k + u, all);
      __builtin_prefetch(ahead, 0, 2);
    }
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

// Offsets in a panel, in bytes.
struct PanelParts {
  PanelParts(int64_t unpadded_depth, WeightQuantization quantization)
      : depth(rounded_up(unpadded_depth, kIntegerDepthUnit)),
        sums(depth * kPanelWidth),
        zeros(sums + kPanelWidth * kWord),
        schedule(zeros + (quantization.has_zeros ? kPanelWidth * kWord : 0)),
        end(rounded_up(schedule + (FERRULE_PAIRS_SATURATE ? (kScheduleHead + depth / kGroup) * kWord : 0),
                       kCacheLine)) {}

  static constexpr int64_t kWord = sizeof(int32_t);

  int64_t depth;
  int64_t sums;
  int64_t zeros;
  int64_t schedule;
  int64_t end;
};

int64_t panel_bytes(int64_t depth, WeightQuantization quantization) { return PanelParts(depth, quantization).end; }

// Unsigned weights are made signed, along with their zero points. Sums wrap, so they are made without a sign.
void pack_panel(const ByteColumns& source, int64_t first, const PackedMatrix& target, std::byte* panel) {
  const PanelParts parts(target.depth, target.quantization);
  const int64_t cols = smaller(kPanelWidth, target.cols - first);
  const uint8_t to_signed = source.is_signed ? 0 : 128;
  __builtin_memset(panel, 0, parts.end);
  auto* const sums = reinterpret_cast<uint32_t*>(panel + parts.sums);
  for (int64_t tap = 0, k = 0, channels = target.depth / source.taps; tap < source.taps; ++tap) {
    for (int64_t channel = 0; channel < channels; ++channel, ++k) {
      const uint8_t* const from = source.data + first * source.column_stride + channel * source.channel_stride + tap;
      auto* const to = reinterpret_cast<int8_t*>(panel) + k / kGroup * kGroup * kPanelWidth + k % kGroup;
      for (int64_t col = 0; col < cols; ++col)
        sums[col] += to[col * kGroup] = static_cast<int8_t>(from[col * source.column_stride] ^ to_signed);
    }
  }
  for (int64_t col = 0; target.quantization.has_zeros && col < cols; ++col) {
    const int32_t negated = reinterpret_cast<int32_t*>(panel + parts.zeros)[col] =
        to_signed - source.zeros[first + col];
    sums[col] += static_cast<uint32_t>(target.depth * negated);
  }
  if (FERRULE_PAIRS_SATURATE) {
    write_schedule(reinterpret_cast<int8_t*>(panel), parts.depth, kPanelWidth,
                   reinterpret_cast<int32_t*>(panel + parts.schedule));
  }
}

void pack_bytes(const ByteColumns& source, const PackedMatrix& target, std::byte* panels) {
  for (int64_t col = 0; col < target.cols; col += kPanelWidth, panels += target.panel_stride)
    pack_panel(source, col, target, panels);
}

HWY_INLINE int64_t quant_bytes(const PackedMatrix& b) {
  return rounded_up(b.depth, kIntegerDepthUnit) * int64_t{sizeof(Quant)};
}

int64_t row_bytes(const PackedMatrix& b) { return quant_bytes(b) + (b.quantization.has_zeros ? PanelParts::kWord : 0); }

// Each element becomes an unsigned byte, or a signed one plus 128, less kQuantOffset. The compiler vectorizes the
// loops.
void pack_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const auto* const x = static_cast<const uint8_t*>(source.data);
  const int64_t stride = source.stride;
  const int64_t packed_stride = row_bytes(b);
  const int64_t end_of_quants = quant_bytes(b);
  int64_t depth = b.depth;
  const uint8_t to_unsigned = source.is_signed ? 128 : 0;
  for (int64_t r = 0; b.quantization.has_zeros && r < rows; ++r) {
    uint32_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += static_cast<uint8_t>(x[r * stride + k] ^ to_unsigned);
    *reinterpret_cast<uint32_t*>(packed + r * packed_stride + end_of_quants) =
        sum - static_cast<uint32_t>(depth * kQuantOffset);
  }
  const bool is_padded = depth % kIntegerDepthUnit != 0;
  if (stride == depth && packed_stride == depth * int64_t{sizeof(Quant)}) {
    depth *= rows;
    rows = 1;
  }
  const auto flip = static_cast<uint8_t>(to_unsigned ^ kQuantOffset);
  for (int64_t r = 0; r < rows; ++r, packed += packed_stride) {
    // The weights there are 0, but the memory must have been written.
    constexpr size_t kUnitBytes = kIntegerDepthUnit * sizeof(Quant);
    if (is_padded) __builtin_memset(packed + end_of_quants - kUnitBytes, 0, kUnitBytes);
    const uint8_t* HWY_RESTRICT const from = x + r * stride;
    auto* HWY_RESTRICT const to = reinterpret_cast<Quant*>(packed);
    for (int64_t k = 0; k < depth; ++k) to[k] = static_cast<uint8_t>(from[k] ^ flip);
  }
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
    const auto words_at = [&](int64_t offset) { return reinterpret_cast<const int32_t*>(panel + offset); };
    const void* const next = col + kPanelWidth < b.cols ? panel + b.panel_stride : block.next_b;
    Prefetch prefetch{static_cast<const char*>(next ? next : panel),
                      next ? (kIntegerDepthUnit * kPanelWidth + tiles - 1) / tiles : 0};
    for (int64_t tile = 0, row = 0; tile < tiles;) {
      const int64_t height = block.rows / tiles + (tile < tall_tiles ? 1 : 0);
      const int64_t count = smaller(kRowsAtOnce / kTallestTile, (tile < tall_tiles ? tall_tiles : tiles) - tile);
      const std::byte* const a = static_cast<const std::byte*>(block.a.data) + row * block.a.stride;
      multiply_tiles_of(height, (cols + kLanes - 1) / kLanes, reinterpret_cast<const Quant*>(a),
                        block.a.stride / int64_t{sizeof(Quant)}, count, parts.depth,
                        reinterpret_cast<const int8_t*>(panel), words_at(parts.schedule), sums, prefetch);
      const ZeroPointTerms terms{.input_zero = block.output_stage.input_zero - kQuantOffset,
                                 .column_sums = words_at(parts.sums),
                                 .negated_zeros = words_at(parts.zeros),
                                 .row_sums = b.quantization.has_zeros ? a + quant_bytes(b) : nullptr,
                                 .row_sum_stride = block.a.stride};
      finish_block(sums, kPanelWidth, {row, row + count * height}, {col, col + cols}, terms, block);
      tile += count;
      row += count * height;
    }
  }
}

double cost(const GemmShape& shape) {
  return cycles_for(shape, static_cast<double>(shape.rows) * (FERRULE_DOTS_BYTES ? 1 : 3) / kGroup);
}

constexpr LeftFormat kRowsOfBytes{row_bytes, pack_rows};
constexpr PanelFormat kPanelsOfBytes{
    .name = "int8", .type = WeightType::kInt8, .panel_bytes = panel_bytes, .pack_bytes = pack_bytes};

}  // namespace

extern constinit const GemmKernel kInt8Gemm{.name = "integer gemm",
                                            .tile = {kTallestTile, kPanelWidth},
                                            .left = &kRowsOfBytes,
                                            .right = &kPanelsOfBytes,
                                            .epilogue = RegisterEpilogue::kBias,
                                            .run = multiply_bytes,
                                            .cost = cost};

}  // namespace ferrule::cpu::FERRULE_ISA
