#include "cpu/common/simd/fold.h"
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <Reduction kReduction>
struct Reducer {
  static constexpr bool kSums = kReduction == Reduction::kSum || kReduction == Reduction::kSumOfSquares;

  HWY_INLINE static Vec identity() { return splat(kSums ? 0 : kReduction == Reduction::kMax ? -kInfinity : kInfinity); }
  HWY_INLINE static Vec map(Vec x) { return kReduction == Reduction::kSumOfSquares ? x * x : x; }
  HWY_INLINE static Vec combine(Vec a, Vec b) {
    return kSums ? a + b : kReduction == Reduction::kMax ? maximum(a, b) : minimum(a, b);
  }

  static float row(const float* x, int64_t count) {
    const auto mapped = [](Vec value) { return map(value); };
    if constexpr (kSums) return sum_row(x, count, mapped);
    float lanes[kLanes];
    Whole::store(fold_row(x, count, identity(), mapped, [](Vec a, Vec b) { return combine(a, b); }), lanes);
    Vec result = identity();
    for (const float lane : lanes) result = combine(result, splat(lane));
    return hn::GetLane(result);
  }

  template <int kVectors, class RowAt, class Lanes>
  HWY_INLINE static void some_columns(RowAt row_at, int64_t rows, int64_t col, Lanes lanes, float scale, float* y) {
    Vec results[kVectors];
    FERRULE_UNROLL for (Vec& result : results) result = identity();
    for (int64_t r = 0; r < rows; ++r) {
      const float* const x = row_at(r) + col;
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
        results[v] = combine(results[v], map(lanes.load(x + v * kLanes)));
      }
    }
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) lanes.store(results[v] * splat(scale), y + col + v * kLanes);
  }

  template <class RowAt>
  static void columns(RowAt row_at, int64_t rows, int64_t cols, float scale, float* y) {
    constexpr int kVectors = 4;
    int64_t col = 0;
    for (; col + kVectors * kLanes <= cols; col += kVectors * kLanes) {
      some_columns<kVectors>(row_at, rows, col, Whole(), scale, y);
    }
    for_each_vector(cols - col,
                    [&](int64_t i, auto lanes) { some_columns<1>(row_at, rows, col + i, lanes, scale, y); });
  }
};

template <class Body>
HWY_INLINE auto with_reducer(Reduction reduction, Body body) {
  switch (reduction) {
    case Reduction::kSum: return body(Reducer<Reduction::kSum>());
    case Reduction::kSumOfSquares: return body(Reducer<Reduction::kSumOfSquares>());
    case Reduction::kMax: return body(Reducer<Reduction::kMax>());
    default: return body(Reducer<Reduction::kMin>());
  }
}

}  // namespace

float reduce_row(Reduction reduction, const float* x, int64_t count) {
  return with_reducer(reduction, [&](auto reducer) { return reducer.row(x, count); });
}

void reduce_columns(Reduction reduction, Rows x, int64_t rows, int64_t cols, float scale, float* y) {
  const auto row_at = [x](int64_t r) { return x.data + r * x.stride; };
  with_reducer(reduction, [&](auto reducer) { reducer.columns(row_at, rows, cols, scale, y); });
}

void reduce_scattered(Reduction reduction, const float* const* x, int64_t rows, int64_t cols, float scale, float* y) {
  const auto row_at = [x](int64_t r) { return x[r]; };
  with_reducer(reduction, [&](auto reducer) { reducer.columns(row_at, rows, cols, scale, y); });
}

void tally(Rows x, int64_t rows, int64_t cols, Magnitudes of_rows, Magnitudes of_cols) {
  for (int64_t row = 0; row < rows; ++row) {
    Vec sum = zero();
    Vec count = zero();
    for_each_vector(cols, [&](int64_t col, auto lanes) FERRULE_INLINED {
      const Vec magnitude = hn::Abs(lanes.load(x.data + row * x.stride + col));
      const Vec nonzero = hn::IfThenZeroElse(magnitude == zero(), splat(1));
      sum += magnitude;
      count += nonzero;
      lanes.store(lanes.load(of_cols.sums + col) + magnitude, of_cols.sums + col);
      lanes.store(lanes.load(of_cols.nonzeros + col) + nonzero, of_cols.nonzeros + col);
    });
    of_rows.sums[row] += sum_of_lanes(sum);
    of_rows.nonzeros[row] += sum_of_lanes(count);
  }
}

void blend(const float* const* x, const float* weights, int64_t rows, int64_t cols, float* y) {
  for_each_vector(cols, [&](int64_t col, auto lanes) {
    Vec sum = splat(weights[0]) * lanes.load(x[0] + col);
    for (int64_t r = 1; r < rows; ++r) sum = hn::MulAdd(splat(weights[r]), lanes.load(x[r] + col), sum);
    lanes.store(sum, y + col);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
