#include "cpu/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "cpu/kernels/packing.h"
#include "cpu/kernels/tune.h"

namespace ferrule::cpu {
namespace {

// A block of scores fits the first-level cache, and the packed keys and values the second.
const int64_t kQueryBlock = tune("QB", 24);
const int64_t kKeyBlock = tune("KB", 256);
// Each task packs the keys and values anew, which this many queries repay.
constexpr int64_t kLeastQueriesPerTask = 48;
constexpr int64_t kMostQueriesPerTask = 768;

void scale_row(const SimdKernels& simd, float* row, int64_t count, float factor) {
  float factors[kMaxLanes];
  std::ranges::fill(factors, factor);
  simd.pointwise(
      {.opcode = Opcode::kMul, .rows = 1, .cols = count, .arguments = {{row}, {factors, 0, 0}}, .result = {row}});
}

}  // namespace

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
  const int64_t floats = packed_keys_size_ + packed_values_size_ + kQueryBlock * max_keys_;
  return static_cast<size_t>(floats) * sizeof(float) +
         static_cast<size_t>(ceil_div(sizes_.queries, query_parts_)) * sizeof(RunningSoftmax);
}

void Attention::attend(const SimdKernels& simd, const Epilogue& epilogue, const Head& head, Range queries,
                       float* scratch) const {
  float* const packed_keys = scratch;
  float* const packed_values = packed_keys + packed_keys_size_;
  float* const scores = packed_values + packed_values_size_;
  auto* const states = reinterpret_cast<RunningSoftmax*>(scores + kQueryBlock * max_keys_);
  std::uninitialized_default_construct_n(states, queries.size());
  const auto output_row = [&](int64_t query) { return head.output.data + query * head.output.stride; };

  for (int64_t part = 0; part < key_parts_; ++part) {
    const Range keys = part_of(sizes_.keys, key_parts_, part, simd.panel_width);
    pack_matrix(simd, head.keys.from(0, keys.begin), sizes_.depth, keys.size(), packed_keys);
    pack_matrix(simd, head.values.from(keys.begin, 0), keys.size(), sizes_.value_depth, packed_values);
    for (int64_t first = queries.begin; first < queries.end; first += kQueryBlock) {
      const int64_t count = std::min(kQueryBlock, queries.end - first);
      multiply(simd,
               {.rows = count,
                .cols = keys.size(),
                .depth = sizes_.depth,
                .a = {head.queries.data + first * head.queries.stride, head.queries.stride},
                .b = packed_keys,
                .panel_stride = sizes_.depth * simd.panel_width,
                .c = {scores, max_keys_}},
               epilogue, head.scores.from(first, keys.begin));
      for (int64_t i = 0; i < count; ++i) {
        const float factor =
            simd.continue_softmax(scores + i * max_keys_, keys.size(), states[first + i - queries.begin]);
        if (part > 0 && factor != 1) scale_row(simd, output_row(first + i), sizes_.value_depth, factor);
      }
      multiply(simd, {.rows = count,
                      .cols = sizes_.value_depth,
                      .depth = keys.size(),
                      .a = {scores, max_keys_},
                      .b = packed_values,
                      .panel_stride = keys.size() * simd.panel_width,
                      .c = {output_row(first), head.output.stride},
                      .addends = {{part > 0 ? output_row(first) : nullptr, head.output.stride}}});
    }
  }
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const float sum = states[query - queries.begin].sum;
    if (zero_undefined_rows_ && (sum == 0 || std::isnan(sum))) {
      std::fill_n(output_row(query), sizes_.value_depth, 0.0F);
    } else {
      scale_row(simd, output_row(query), sizes_.value_depth, 1 / sum);
    }
  }
}

void Attention::run(const Cores& cores, const Epilogue& scores, FunctionRef<Head(int64_t)> head_at) const {
  const int64_t grain = grain_for(sizes_.keys * (sizes_.depth + sizes_.value_depth + sizes_.queries));
  cores.threads.for_ranges(sizes_.heads * query_parts_, grain, [&](int64_t begin, int64_t end, int seat) {
    for (int64_t task = begin; task < end; ++task) {
      attend(cores.simd, scores, head_at(task / query_parts_),
             part_of(sizes_.queries, query_parts_, task % query_parts_), cores.scratch(seat));
    }
  });
}

}  // namespace ferrule::cpu
