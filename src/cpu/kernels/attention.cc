#include "cpu/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/kernels/packing.h"

namespace ferrule::cpu {
namespace {

// A block of scores fits the first-level cache, and the packed keys and values the second.
constexpr int64_t kQueryBlock = 24;
constexpr int64_t kKeyBlock = 256;
// Each task packs the keys and values anew, which this many queries repay.
constexpr int64_t kLeastQueriesPerTask = 48;
constexpr int64_t kMostQueriesPerTask = 768;

// A score whose mask is below `kMasked` has a weight of exactly 0, if its product is tame and another score of its row
// is above `kSeen`.
constexpr float kMasked = -1e30F;
constexpr float kSeen = -1e28F;
constexpr float kMostTameSquares = 1e20F;
constexpr float kMostTameScale = 1e6F;

bool is_tame(const SimdKernels& simd, const float* values, int64_t count) {
  return simd.reduce_row(Reduction::kSumOfSquares, values, count) < kMostTameSquares;
}

// How many keys are left without those at the end that are masked for every row.
int64_t unmasked_keys(const SimdKernels& simd, Rows mask, int64_t rows, int64_t keys) {
  // Whole groups of the softmax's sum, so that its order stays the same.
  const int64_t unit = 4 * simd.lanes;
  while (keys > 0) {
    const int64_t first = (keys - 1) / unit * unit;
    for (int64_t row = mask.stride == 0 ? 0 : rows - 1; row >= 0; --row) {
      const float* const values = mask.data + row * mask.stride + first;
      if (!(simd.reduce_row(Reduction::kMax, values, keys - first) < kMasked)) return keys;
    }
    keys = first;
  }
  return 0;
}

}  // namespace

void mix_with_zero_weights(const MatrixOperand& values, const Attention::Sizes& sizes, float* mixed) {
  std::fill_n(mixed, sizes.value_depth, 0.0F);
  for (int64_t key = 0; key < sizes.keys; ++key) {
    const float* const value = values.from(key, 0).rows().data;
    for (int64_t i = 0; i < sizes.value_depth; ++i) mixed[i] += 0 * value[i * values.col_step];
  }
}

Attention::Attention(const SimdKernels& simd, const Sizes& sizes, bool zero_undefined_rows, int threads)
    : sizes_(sizes),
      zero_undefined_rows_(zero_undefined_rows),
      key_parts_(ceil_div(sizes.keys, kKeyBlock)),
      query_parts_(ceil_div(sizes.queries, kMostQueriesPerTask)),
      max_keys_(ceil_div(ceil_div(sizes.keys, simd.panel_width), key_parts_) * simd.panel_width),
      packed_keys_size_(round_up(packed_size(simd, sizes.depth, max_keys_), kMaxLanes)),
      packed_values_size_(round_up(packed_size(simd, max_keys_, sizes.value_depth), kMaxLanes)) {
  const auto is_balanced = [&] {
    const int64_t tasks = sizes.heads * query_parts_;
    return tasks % threads == 0 || tasks >= 8 * int64_t{threads};
  };
  while (!is_balanced() && sizes.queries / (query_parts_ + 1) >= kLeastQueriesPerTask) ++query_parts_;
}

size_t Attention::scratch_bytes() const {
  const int64_t blocks = packed_keys_size_ + packed_values_size_ + kQueryBlock * max_keys_;
  return static_cast<size_t>(blocks + ceil_div(sizes_.queries, query_parts_) * (sizes_.value_depth + 3)) *
         sizeof(float);
}

bool Attention::attend(const SimdKernels& simd, const Epilogue& epilogue, const Head& head, Range queries,
                       bool may_skip, float* scratch) const {
  const auto take = [&](int64_t count) { return std::exchange(scratch, scratch + count); };
  float* const packed_keys = take(packed_keys_size_);
  float* const packed_values = take(packed_values_size_);
  float* const scores = take(kQueryBlock * max_keys_);
  // Rows of the output may lie so far apart that they would crowd a few sets of the cache.
  const MutableRows mixed{take(queries.size() * sizes_.value_depth), sizes_.value_depth};
  const RunningSoftmax state{take(queries.size()), take(queries.size()), take(queries.size())};
  std::fill_n(state.maxima, queries.size(), std::numeric_limits<float>::lowest());
  std::fill_n(state.sums, queries.size(), 0.0F);

  bool has_skipped = false;
  for (int64_t part = 0; part < key_parts_; ++part) {
    const Range keys = part_of(sizes_.keys, key_parts_, part, simd.panel_width);
    pack_matrix(simd, head.keys.from(0, keys.begin), sizes_.depth, keys.size(), packed_keys);
    pack_matrix(simd, head.values.from(keys.begin, 0), keys.size(), sizes_.value_depth, packed_values);
    bool is_part_checked = false;
    for (int64_t row = 0; row < queries.size(); row += kQueryBlock) {
      const int64_t count = std::min(kQueryBlock, queries.size() - row);
      const Rows asking{head.queries.data + (queries.begin + row) * head.queries.stride, head.queries.stride};
      const Operands operands = head.scores.from(queries.begin + row, keys.begin);
      const int64_t seen =
          may_skip ? unmasked_keys(simd, epilogue.addend(0, operands), count, keys.size()) : keys.size();
      if (seen < keys.size()) {
        bool tame =
            is_part_checked || (is_tame(simd, packed_keys, packed_size(simd, sizes_.depth, keys.size())) &&
                                is_tame(simd, packed_values, packed_size(simd, keys.size(), sizes_.value_depth)));
        for (int64_t i = 0; i < count; ++i) tame &= is_tame(simd, asking.data + i * asking.stride, sizes_.depth);
        if (!tame) return false;
        has_skipped = is_part_checked = true;
      }
      const MutableRows block{mixed.data + row * mixed.stride, mixed.stride};
      if (seen == 0) {
        if (part == 0) std::fill_n(block.data, count * block.stride, 0.0F);
        continue;
      }
      multiply(simd,
               {.rows = count,
                .cols = seen,
                .depth = sizes_.depth,
                .a = asking,
                .b = packed_keys,
                .panel_stride = sizes_.depth * simd.panel_width,
                .c = {scores, max_keys_}},
               epilogue, operands);
      simd.continue_softmax({scores, max_keys_}, count, seen,
                            {state.maxima + row, state.sums + row, state.factors + row});
      if (part > 0) simd.scale_rows(block, count, sizes_.value_depth, state.factors + row);
      multiply(simd, {.rows = count,
                      .cols = sizes_.value_depth,
                      .depth = seen,
                      .a = {scores, max_keys_},
                      .b = packed_values,
                      .panel_stride = keys.size() * simd.panel_width,
                      .c = block,
                      .addends = {{part > 0 ? block.data : nullptr, block.stride}}});
    }
  }
  if (has_skipped && !(simd.reduce_row(Reduction::kMin, state.maxima, queries.size()) > kSeen)) return false;

  const float* zeroed_row = nullptr;
  for (int64_t row = 0; row < queries.size(); ++row) {
    const bool is_zeroed = zero_undefined_rows_ && (state.sums[row] == 0 || std::isnan(state.sums[row]));
    state.factors[row] = is_zeroed ? 1 : 1 / state.sums[row];
    if (!is_zeroed) continue;
    float* const target = mixed.data + row * mixed.stride;
    if (zeroed_row) {
      std::copy_n(zeroed_row, sizes_.value_depth, target);
    } else {
      mix_with_zero_weights(head.values, sizes_, target);
      zeroed_row = target;
    }
  }
  simd.scale_rows(mixed, queries.size(), sizes_.value_depth, state.factors);
  copy_rows(simd, {mixed.data, mixed.stride}, queries.size(), sizes_.value_depth,
            {head.output.data + queries.begin * head.output.stride, head.output.stride});
  return true;
}

void Attention::run(const Cores& cores, const Epilogue& scores, FunctionRef<Head(int64_t)> head_at) const {
  const bool may_skip =
      sizes_.queries > kQueryBlock && scores.only_adds_one() && std::abs(scores.scale()) < kMostTameScale;
  const int64_t grain = grain_for(sizes_.keys * (sizes_.depth + sizes_.value_depth + sizes_.queries));
  cores.threads.for_ranges(sizes_.heads * query_parts_, grain, [&](int64_t begin, int64_t end, int seat) {
    for (int64_t task = begin; task < end; ++task) {
      const Head head = head_at(task / query_parts_);
      const Range queries = part_of(sizes_.queries, query_parts_, task % query_parts_);
      if (may_skip && attend(cores.simd, scores, head, queries, true, cores.scratch(seat))) continue;
      attend(cores.simd, scores, head, queries, false, cores.scratch(seat));
    }
  });
}

}  // namespace ferrule::cpu
