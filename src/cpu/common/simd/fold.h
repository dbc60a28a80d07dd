#pragma once

#include "cpu/common/simd/vector.h"

namespace ferrule::cpu::FERRULE_ISA {

/// Folds `map(x)` over a row into one vector. Four chains hide the latency of `combine`.
template <class Map, class Combine>
HWY_INLINE Vec fold_row(const float* x, int64_t count, Vec identity, Map map, Combine combine) {
  constexpr int kChains = 4;
  Vec chains[kChains] = {identity, identity, identity, identity};
  for (; count >= kChains * kLanes; count -= kChains * kLanes, x += kChains * kLanes) {
    FERRULE_UNROLL for (int i = 0; i < kChains; ++i) chains[i] = combine(chains[i], map(Whole::load(x + i * kLanes)));
  }
  Vec total = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
  for_each_vector(
      count, [&](int64_t i, auto lanes) { total = combine(total, lanes.or_else(map(lanes.load(x + i)), identity)); });
  return total;
}

/// The sum of `map(x)` over a row. Long rows are summed in pieces, so that the error does not grow with their length.
template <class Map>
HWY_INLINE float sum_row(const float* x, int64_t count, Map map) {
  constexpr int64_t kPiece = 256 * kLanes;
  double total = 0;
  for (int64_t i = 0; i < count; i += kPiece) {
    total += sum_of_lanes(fold_row(x + i, smaller(kPiece, count - i), zero(), map, [](Vec a, Vec b) { return a + b; }));
  }
  return static_cast<float>(total);
}

}  // namespace ferrule::cpu::FERRULE_ISA
