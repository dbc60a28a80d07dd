// The GEMM kernel that rounds floats to 16-bit integers, on x86. It does twice the work of FMA in an instruction, and
// is about as accurate as TF32.
//
// Each run of the depth, in a row of `a` or a column of `b`, is scaled to a bounded Euclidean length. By the
// Cauchy-Schwarz inequality the product of two runs then fits 32 bits, so it is exact, and nothing needs calibration.
//
// For each run, a panel has a row of steps and then its pairs. A packed row has its integers at its start, and its
// steps from its end backwards. A row that cannot be rounded holds its floats instead, and FMA multiplies those.
#ifdef __AVX2__

#include "cpu/gemm/simd/dot/int16_dot.h"
#include "cpu/gemm/simd/dot/pairs.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int64_t kRun = 256;
constexpr int64_t kStepsBytes = kPanelWidth * sizeof(float);
constexpr int64_t kRunBytes = kStepsBytes + kRun / 2 * kPairRowBytes;
// With what rounding adds, their product is below 2^31. That of the rows also bounds each of their elements.
constexpr float kRowLength = 32750;
constexpr float kColumnLength = 65400;
// Beyond these, a sum of squares or a product of steps could leave the range of floats.
constexpr float kLeastMagnitude = 1e-15F;
constexpr float kLargestMagnitude = 1e15F;
// A run's range is extreme if more than one in so many of its elements would be rounded away.
constexpr int kElementsPerLoss = 4;
// In place of a row's first step.
constexpr float kHoldsFloats = -1;

HWY_INLINE int64_t run_count(int64_t depth) { return (depth + kRun - 1) / kRun; }
HWY_INLINE Vec one_if(decltype(zero() == zero()) mask) { return hn::IfThenElseZero(mask, splat(1)); }

int64_t int16_panel_bytes(int64_t depth, WeightQuantization /*quantization*/) {
  return run_count(depth) * kStepsBytes + (depth + 1) / 2 * kPairRowBytes;
}

// One run of a vector of columns. No weight becomes 0 that was not, so that an infinite input keeps its effect.
bool round_columns(const Vec* weights, int64_t depth, std::byte* steps) {
  Vec largest = zero();
  for (int64_t k = 0; k < depth; ++k) largest = maximum(largest, hn::Abs(weights[k]));
  const Vec norm = splat(1) / hn::Max(largest, splat(kLeastMagnitude));
  Vec squares = zero();
  for (int64_t k = 0; k < depth; ++k) squares = hn::MulAdd(weights[k] * norm, weights[k] * norm, squares);
  const Vec factor = norm * hn::Min(splat(kColumnLength) / hn::Sqrt(squares), splat(INT16_MAX));
  Whole::store(splat(1) / factor, reinterpret_cast<float*>(steps));

  Vec excess_of_losses = zero();
  const auto rounded = [&](int64_t k) FERRULE_INLINED {
    const Vec scaled = k < depth ? weights[k] * factor : zero();
    const auto is_nonzero = k < depth ? weights[k] != zero() : zero() != zero();
    const auto is_lost = hn::And(is_nonzero, hn::Abs(scaled) <= splat(0.5F));
    excess_of_losses += one_if(is_lost) * splat(kElementsPerLoss) - one_if(is_nonzero);
    return low_bits_of_rounded(hn::IfThenElse(is_lost, hn::CopySign(splat(1), scaled), scaled));
  };
  for (int64_t k = 0; k < depth; k += 2)
    store_pairs(rounded(k), rounded(k + 1), steps + kStepsBytes + k / 2 * kPairRowBytes);
  return hn::AllTrue(kFloats, hn::And(largest < splat(kLargestMagnitude), excess_of_losses <= zero()));
}

bool pack_int16_panels(Rows source, const PackedMatrix& target, std::byte* panels) {
  bool is_accurate = true;
  for (int64_t first = 0; first < target.depth; first += kRun, panels += kRunBytes) {
    const int64_t depth = smaller(kRun, target.depth - first);
    float factors[kRun];
    for (int64_t k = 0; k < depth; ++k) {
      const float scale = target.row_scales ? target.row_scales[first + k] : 1;
      factors[k] = scale == 0 ? 0 : 1 / scale;
    }
    for (int64_t col = 0; col < rounded_up(target.cols, kPanelWidth); col += kLanes) {
      Vec weights[kRun];
      for (int64_t k = 0; k < depth; ++k)
        weights[k] = load_up_to(target.cols - col, source.data + (first + k) * source.stride + col) * splat(factors[k]);
      is_accurate &= round_columns(
          weights, depth, panels + col / kPanelWidth * target.panel_stride + col % kPanelWidth * sizeof(float));
    }
  }
  return is_accurate;
}

int64_t int16_row_bytes(const PackedMatrix& b) {
  return rounded_up((rounded_up(b.depth, kLanes) + run_count(b.depth)) * int64_t{sizeof(float)}, kCacheLine);
}

// Where the step of a run lies in a packed row.
HWY_INLINE int64_t place_of_step(int64_t row_bytes, int64_t run) {
  return row_bytes - (run + 1) * int64_t{sizeof(float)};
}

// Copies some of a row, times its scales, and pads it with zeros to pairs of vectors. Returns its sum of squares.
template <bool kIsScaled>
HWY_INLINE float gather_run(const LeftRows& source, int64_t rows, int64_t row, const PackedMatrix& b, Range depth,
                            float* run) {
  Vec squares[2] = {zero(), zero()};
  const float* const scales = b.row_scales;
  for_each_piece(source, rows, row, b.depth, depth, [&](const float* x, int64_t start, int64_t count) FERRULE_INLINED {
    const auto take = [&](int64_t i, auto lanes, Vec& sum) FERRULE_INLINED {
      const Vec values = kIsScaled ? lanes.load(x + i) * lanes.load(scales + start + i) : lanes.load(x + i);
      Whole::store(values, run + (start - depth.begin) + i);
      sum = hn::MulAdd(values, values, sum);
    };
    int64_t done = 0;
    for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
      take(done, Whole(), squares[0]);
      take(done + kLanes, Whole(), squares[1]);
    }
    for_each_vector(count - done, [&](int64_t i, auto lanes) FERRULE_INLINED { take(done + i, lanes, squares[0]); });
  });
  if (const int64_t count = depth.end - depth.begin; count % (2 * kLanes) != 0) {
    Whole::store(zero(), run + count);
    Whole::store(zero(), run + count + kLanes);
  }
  return sum_of_lanes(squares[0] + squares[1]);
}

// Whether too many elements have become zeros, of which there now are so many.
HWY_INLINE bool has_extreme_range(const float* run, int64_t count, int64_t zeros) {
  if (zeros * kElementsPerLoss <= count) return false;
  int64_t nonzeros = count;
  for (int64_t k = 0; k < count; k += kLanes)
    nonzeros -= static_cast<int64_t>(hn::CountTrue(kFloats, Whole::load(run + k) == zero()));
  return (zeros - (count - nonzeros)) * kElementsPerLoss > nonzeros;
}

// Returns the step, or kHoldsFloats.
HWY_INLINE float round_run(const float* run, int64_t count, float squares, bool may_drop_tiny, uint16_t* target) {
  if (!(squares < kLargestMagnitude * kLargestMagnitude)) return kHoldsFloats;
  const float length = __builtin_sqrtf(squares);
  const Vec factor = splat(length < kLeastMagnitude ? 0 : kRowLength / length);
  const Vec origin = hn::BitCast(kFloats, low_bits_of_rounded(zero()));
  const hn::Repartition<uint16_t, Floats> halves;
  int64_t zeros = 0;
  for (int64_t k = 0; k < count; k += 2 * kLanes) {
    const auto rounded = [&](int64_t i) FERRULE_INLINED {
      return hn::BitCast(halves, hn::MulAdd(Whole::load(run + i), factor, origin));
    };
    const auto both = hn::ConcatEven(halves, rounded(k + kLanes), rounded(k));
    zeros += static_cast<int64_t>(hn::CountTrue(halves, both == hn::Zero(halves)));
    hn::StoreU(both, halves, target + k);
  }
  return !may_drop_tiny && has_extreme_range(run, count, zeros) ? kHoldsFloats : length * (1 / kRowLength);
}

// The runs of several rows go through each stage together, so that their slow sums across lanes overlap.
template <bool kIsScaled>
void round_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  constexpr int64_t kRowsAtOnce = 4;
  const int64_t row_bytes = int16_row_bytes(b);
  alignas(kCacheLine) float runs[kRowsAtOnce][kRun + 2 * kLanes];
  for (int64_t top = 0; top < rows; top += kRowsAtOnce, packed += kRowsAtOnce * row_bytes) {
    const int64_t height = smaller(kRowsAtOnce, rows - top);
    bool holds_floats[kRowsAtOnce] = {};
    for (int64_t first = 0; first < b.depth; first += kRun) {
      const int64_t count = smaller(kRun, b.depth - first);
      float squares[kRowsAtOnce];
      for (int64_t r = 0; r < height; ++r)
        squares[r] = gather_run<kIsScaled>(source, rows, top + r, b, {first, first + count}, runs[r]);
      for (int64_t r = 0; r < height; ++r) {
        std::byte* const row = packed + r * row_bytes;
        const float step = round_run(runs[r], rounded_up(count, 2 * kLanes), squares[r], source.may_drop_tiny,
                                     reinterpret_cast<uint16_t*>(row) + first);
        *reinterpret_cast<float*>(row + place_of_step(row_bytes, first / kRun)) = step;
        holds_floats[r] |= step == kHoldsFloats;
      }
    }
    for (int64_t r = 0; r < height; ++r) {
      if (!holds_floats[r]) continue;
      copy_row(source, rows, top + r, b.depth, reinterpret_cast<float*>(packed + r * row_bytes));
      *reinterpret_cast<float*>(packed + r * row_bytes + place_of_step(row_bytes, 0)) = kHoldsFloats;
    }
  }
}

void pack_int16_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  (b.row_scales ? round_rows<true> : round_rows<false>)(source, rows, b, packed);
}

struct Int16Microkernel {
  static constexpr int64_t kRowBytes = kPairRowBytes;

  template <int kRows, int kVectors>
  HWY_NOINLINE static void multiply(const GemmBlock& block, Strip& strip) {
    const int64_t stride = block.a.stride;
    const int64_t depth = block.b.depth;
    const int64_t prefetch_step = strip.prefetch_step;
    const char* prefetch = strip.prefetch;
    for (; strip.tiles > 0; --strip.tiles, strip.row += kRows) {
      const std::byte* const a = static_cast<const std::byte*>(block.a.data) + strip.row * stride;
      const auto* b = static_cast<const std::byte*>(strip.b);
      alignas(kCacheLine) float earlier[kRows * kVectors * kLanes];
      for (int64_t first = 0;; first += kRun, b += kRunBytes) {
        const int64_t k = block.a.offset + first;
        Ints sums[kRows][kVectors];
        sum_pairs<Int16Dot>(sums, a + k * sizeof(int16_t), stride, b + kStepsBytes,
                            (smaller(kRun, depth - first) + 1) / 2, prefetch, prefetch_step);
        Tile<kRows, kVectors> tile;
        const auto* row_step = reinterpret_cast<const float*>(a + place_of_step(stride, k / kRun));
        FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(row_step, stride / int64_t{sizeof(float)})) {
          FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
            tile.sums[r][v] =
                to_floats(sums[r][v]) * Whole::load(reinterpret_cast<const float*>(b) + v * kLanes) * splat(*row_step);
            keep_order(tile.sums[r][v]);
          }
        }
        if (first > 0)
          tile.for_each_place(earlier, kVectors * kLanes, Whole(),
                              [](Vec& sum, const float* place, auto) { sum += Whole::load(place); });
        if (first + kRun >= depth) {
          tile.finish(block, strip);
          break;
        }
        tile.for_each_place(earlier, kVectors * kLanes, Whole(),
                            [](Vec sum, float* place, auto) { Whole::store(sum, place); });
      }
    }
    strip.prefetch = prefetch;
  }
};

void widen_run(const std::byte* run, int64_t depth, const float* row_scales, float* floats) {
  for (int64_t k = 0; k < depth; ++k) {
    const Vec scale = splat(row_scales ? row_scales[k] : 1);
    FERRULE_UNROLL for (int64_t col = 0; col < kPanelWidth; col += kLanes) {
      const Ints pairs =
          hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(run + kStepsBytes + k / 2 * kPairRowBytes) + col);
      const Vec weights = to_floats(hn::ShiftRight<16>(k % 2 == 0 ? hn::ShiftLeft<16>(pairs) : pairs));
      Whole::store(weights * Whole::load(reinterpret_cast<const float*>(run) + col) * scale,
                   floats + k * kPanelWidth + col);
    }
  }
}

// Calls `visit` for each stretch of rows that hold floats, or for each of those that do not.
template <class Visit>
HWY_INLINE void for_each_stretch(const GemmBlock& block, bool of_floats, Visit visit) {
  const auto is_wanted = [&](int64_t row) {
    const std::byte* const packed = static_cast<const std::byte*>(block.a.data) + row * block.a.stride;
    return (*reinterpret_cast<const float*>(packed + place_of_step(block.a.stride, 0)) == kHoldsFloats) == of_floats;
  };
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t begin = row;
    while (row < block.rows && is_wanted(row)) ++row;
    if (row > begin) visit(Range{begin, row});
  }
}

HWY_NOINLINE void multiply_rows_of_floats(const GemmBlock& block) {
  alignas(kCacheLine) float floats[kRun * kPanelWidth];
  const PackedMatrix& b = block.b;
  const int64_t stride = block.a.stride / int64_t{sizeof(float)};
  for (int64_t col = 0; col < b.cols; col += kPanelWidth) {
    for (int64_t first = 0; first < b.depth; first += kRun) {
      GemmBlock piece{.b = {.data = reinterpret_cast<std::byte*>(floats),
                            .depth = smaller(kRun, b.depth - first),
                            .cols = smaller(kPanelWidth, b.cols - col)},
                      .scale = block.scale,
                      .clamp = first + kRun < b.depth ? Clamp() : block.clamp};
      widen_run(b.data + col / kPanelWidth * b.panel_stride + first / kRun * kRunBytes, piece.b.depth,
                b.row_scales ? b.row_scales + first : nullptr, floats);
      for_each_stretch(block, /*of_floats=*/true, [&](Range rows) {
        piece.rows = rows.end - rows.begin;
        piece.a = {static_cast<const float*>(block.a.data) + rows.begin * stride + block.a.offset + first, stride};
        piece.c = {block.c.data + rows.begin * block.c.stride + col, block.c.stride};
        for (int i = 0; first == 0 && i < 2; ++i) {
          const Rows& addend = block.addends[i];
          if (addend.data) piece.addends[i] = {addend.data + rows.begin * addend.stride + col, addend.stride};
        }
        if (first > 0) piece.addends[0] = {piece.c.data, piece.c.stride};
        FERRULE_VECTOR_ISA::multiply_floats(piece);
      });
    }
  }
}

void multiply_int16(const GemmBlock& block) {
  int64_t done = 0;
  for_each_stretch(block, /*of_floats=*/false, [&](Range rows) {
    multiply_in_strips<Int16Microkernel>(block, rows);
    done += rows.end - rows.begin;
  });
  if (done < block.rows) multiply_rows_of_floats(block);
}

double int16_cost(const GemmShape& shape) {
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  constexpr double kInstructions = 0.5;
#else
  constexpr double kInstructions = 0.75;
#endif
  const auto rows = static_cast<double>(shape.rows);
  const auto runs = static_cast<double>(run_count(shape.depth));
  const double to_round = 3.0 * static_cast<double>(shape.depth) / kLanes + 25 * runs + 14 * piece_count(shape);
  const double to_scale = 2.5 * runs * static_cast<double>(rounded_up(shape.cols, kLanes)) / kLanes;
  return cycles_for(shape, kInstructions * rows) + static_cast<double>(shape.batch) * rows * (to_round + to_scale);
}

constexpr LeftFormat kInt16Rows{int16_row_bytes, pack_int16_rows};
constexpr PanelFormat kInt16Panels{.name = "int16",
                                   .type = WeightType::kRounded,
                                   .panel_bytes = int16_panel_bytes,
                                   .pack_floats = pack_int16_panels,
                                   .depth_unit = kRun,
                                   .is_balanced = true};

}  // namespace

extern constinit const GemmKernel kInt16Gemm{.name = "int16 gemm",
                                             .accuracy = Accuracy::kTf32,
                                             .tile = {kTileRows, kPanelWidth},
                                             .left = &kInt16Rows,
                                             .right = &kInt16Panels,
                                             .epilogue = RegisterEpilogue::kScaleAndAddends,
                                             .most_depth = kMostDepthOfPairs,
                                             .run = multiply_int16,
                                             .cost = int16_cost};

}  // namespace ferrule::cpu::FERRULE_ISA

#endif
