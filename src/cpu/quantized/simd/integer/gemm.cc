// The product of bytes. Register tiles leave their sums in a small buffer, from which the output stage takes them.
#include "cpu/quantized/simd/integer/dot.h"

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
HWY_NOINLINE void multiply_tiles(const Quant* a, int64_t tiles, int64_t depth, const int8_t* panel,
                                 [[maybe_unused]] const int32_t* schedule, int32_t* target, Prefetch& prefetch) {
  const char* ahead = prefetch.next;
  const int64_t ahead_step = prefetch.step;
  for (; tiles > 0; --tiles) {
    const Quant* rows[kRows];
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(a, depth)) rows[r] = a;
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

HWY_INLINE Ints load_sums(const int32_t* source) { return hn::LoadU(kIntegers, source); }
HWY_INLINE Ints load_sums(const float* source) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  // Highway would add four instructions, for floats that are out of range.
  decltype(Ints().raw) sums;
  asm("vcvttps2dq %1, %0" : "=v"(sums) : "vm"(Whole::load(source).raw));
  return Ints{sums};
#else
  return hn::ConvertTo(kIntegers, Whole::load(source));
#endif
}

// One vector of columns, down some rows. `sums` starts at the first of both.
template <class Sum, class Lanes>
HWY_INLINE void finish_columns(const Sum* sums, int64_t stride, int64_t first_row, int64_t rows, int64_t col,
                               const OutputStage& output_stage, Lanes lanes) {
  const Ints offsets = load_sums(output_stage.offsets + col);
  const int32_t* const row_sums = output_stage.row_sums ? output_stage.row_sums + first_row : nullptr;
  const Ints factors = row_sums ? load_sums(output_stage.row_factors + col) : hn::Zero(kIntegers);
  const int64_t result_stride = output_stage.result_stride;
  const auto for_each_row = [&]<class T>(T* result, auto store) FERRULE_INLINED {
    result += first_row * result_stride + col;
    if (row_sums == nullptr) {
      for (int64_t r = 0; r < rows; ++r) store(load_sums(sums + r * stride) + offsets, result + r * result_stride);
      return;
    }
    for (int64_t r = 0; r < rows; ++r) {
      store(load_sums(sums + r * stride) + offsets + splat_int(row_sums[r]) * factors, result + r * result_stride);
    }
  };
  if (output_stage.kind == OutputStage::Kind::kIntegers) {
    return for_each_row(static_cast<float*>(output_stage.result), [&](Ints sum, float* target) FERRULE_INLINED {
      lanes.store(hn::BitCast(kFloats, sum), target);
    });
  }
  const Vec scales = Whole::load(output_stage.scales + col);
  const Vec low = splat(output_stage.clamp.low);
  const Vec high = splat(output_stage.clamp.high);
  if (output_stage.kind == OutputStage::Kind::kFloats) {
    const Vec bias = output_stage.bias ? lanes.load(output_stage.bias + col) : splat(-0.0F);
    return for_each_row(static_cast<float*>(output_stage.result), [&](Ints sum, float* target) FERRULE_INLINED {
      lanes.store(at_most(at_least(to_floats(sum) * scales + bias, low), high), target);
    });
  }
  const Ints zero = splat_int(output_stage.zero);
  for_each_row(static_cast<uint8_t*>(output_stage.result), [&](Ints sum, uint8_t* target) FERRULE_INLINED {
    store_bytes(low_bits_of_rounded(at_most(at_least(to_floats(sum) * scales, low), high)) + zero, target, lanes);
  });
}

template <class Sum>
HWY_NOINLINE void finish_block(const Sum* sums, int64_t stride, int64_t first_row, int64_t rows, int64_t first_col,
                               int64_t cols, const OutputStage& output_stage) {
  for_each_vector(cols, [&](int64_t i, auto lanes) FERRULE_INLINED {
    finish_columns(sums + i, stride, first_row, rows, first_col + i, output_stage, lanes);
  });
}

}  // namespace

// These loops are left for the compiler to vectorize.
void prepare_quants(const uint8_t* x, int64_t stride, int64_t rows, int64_t depth, bool is_signed, int64_t padded_depth,
                    void* prepared, int32_t* row_sums) {
  const uint8_t to_unsigned = is_signed ? 128 : 0;
  for (int64_t r = 0; row_sums && r < rows; ++r) {
    uint32_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += static_cast<uint8_t>(x[r * stride + k] ^ to_unsigned);
    row_sums[r] = static_cast<int32_t>(sum - static_cast<uint32_t>(depth * kQuantOffset));
  }
  if (stride == depth && depth == padded_depth) {
    padded_depth = depth *= rows;
    rows = 1;
  }
  const auto flip = static_cast<uint8_t>(to_unsigned ^ kQuantOffset);
  for (int64_t r = 0; r < rows; ++r) {
    const uint8_t* HWY_RESTRICT const source = x + r * stride;
    Quant* HWY_RESTRICT const target = static_cast<Quant*>(prepared) + r * padded_depth;
    // The weights there are 0, but the memory must have been written.
    if (depth < padded_depth)
      __builtin_memset(target + padded_depth - kIntegerDepthUnit, 0, kIntegerDepthUnit * sizeof(Quant));
    for (int64_t k = 0; k < depth; ++k) target[k] = static_cast<uint8_t>(source[k] ^ flip);
  }
}

void integer_gemm(const IntegerBlock& block) {
  alignas(64) int32_t sums[kRowsAtOnce * kPanelWidth];
  // Rows are shared out evenly, since a tile of one or two would run at a fraction of the speed.
  const int64_t tiles = (block.rows + kTallestTile - 1) / kTallestTile;
  const int64_t tall_tiles = block.rows % tiles;
  const int64_t panel_size = block.depth * kPanelWidth;
  for (int64_t col = 0; col < block.cols; col += kPanelWidth) {
    const int64_t cols = smaller(kPanelWidth, block.cols - col);
    const int8_t* const panel = block.b + col * block.depth;
    const int32_t* const schedule =
        block.schedule ? block.schedule + col / kPanelWidth * (kScheduleHead + block.depth / kGroup) : nullptr;
    const void* const next = col + kPanelWidth < block.cols ? panel + panel_size : block.next_b;
    Prefetch prefetch{static_cast<const char*>(next ? next : panel),
                      next ? (kIntegerDepthUnit * kPanelWidth + tiles - 1) / tiles : 0};
    for (int64_t tile = 0, row = 0; tile < tiles;) {
      const int64_t height = block.rows / tiles + (tile < tall_tiles ? 1 : 0);
      const int64_t count = smaller(kRowsAtOnce / kTallestTile, (tile < tall_tiles ? tall_tiles : tiles) - tile);
      multiply_tiles_of(height, (cols + kLanes - 1) / kLanes, static_cast<const Quant*>(block.a) + row * block.depth,
                        count, block.depth, panel, schedule, sums, prefetch);
      finish_block(sums, kPanelWidth, row, count * height, col, cols, block.output_stage);
      tile += count;
      row += count * height;
    }
  }
}

void finish_sums(Rows sums, int64_t rows, int64_t cols, const OutputStage& output_stage) {
  // A few rows at a time, so that the lines which one vector of columns begins are still there for the next.
  constexpr int64_t kRows = 28;
  for (int64_t row = 0; row < rows; row += kRows) {
    finish_block(sums.data + row * sums.stride, sums.stride, row, smaller(kRows, rows - row), 0, cols, output_stage);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
