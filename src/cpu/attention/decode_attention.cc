#include "cpu/attention/decode_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ferrule::cpu {
namespace {

// The parts must not depend on the threads, or the results would. An even number suits most.
int64_t parts_for(int64_t keys) { return keys <= 64 ? 1 : 2 * ceil_div(keys, 512); }

}  // namespace

/// Of each head in each part: the values mixed by `exp(score - maximum)`, that maximum, and the sum of the weights.
struct DecodeAttention::Results {
  float* mixed(int64_t part, int64_t head) const { return memory + (part * heads + head) * (depth + 2); }
  float& maximum(int64_t part, int64_t head) const { return mixed(part, head)[depth]; }
  float& sum(int64_t part, int64_t head) const { return mixed(part, head)[depth + 1]; }
  void clear(int64_t part, int64_t head) const {
    std::fill_n(mixed(part, head), depth + 2, 0.0F);
    maximum(part, head) = std::numeric_limits<float>::lowest();
  }

  float* memory;
  int64_t heads;
  int64_t depth;
};

DecodeAttention::DecodeAttention(const AttentionSizes& sizes, int64_t sharers, UndefinedRows undefined_rows)
    : sizes_(sizes), sharers_(sharers), parts_(parts_for(sizes.keys)), undefined_rows_(undefined_rows) {}

size_t DecodeAttention::scratch_bytes() const {
  return static_cast<size_t>(std::max(parts_, sharers_ * ceil_div(sizes_.keys, parts_))) * sizeof(float);
}

void DecodeAttention::run(const Cores& cores, const Epilogue& scores, float* shared, AttentionHeads head_at) const {
  const SimdKernels& simd = cores.simd;
  const Results results{shared, sizes_.heads, sizes_.value_depth};
  const auto attend = [&](int64_t task, float* scratch) {
    const int64_t first = task / parts_ * sharers_;
    const int64_t part = task % parts_;
    const AttentionHead head = head_at(first);
    const Range readable = head.readable_keys();
    Range keys = part_of(readable.size(), parts_, part);
    keys = {readable.begin + keys.begin, readable.begin + keys.end};
    if (keys.size() == 0) {
      for (int64_t i = first; i < first + sharers_; ++i) results.clear(part, i);
      return;
    }
    const MatrixOperand key_columns = head.keys.from(0, keys.begin);
    // Neighbouring heads are evenly spaced.
    const Rows queries{head.queries.data, sharers_ > 1 ? head_at(first + 1).queries.data - head.queries.data : 0};
    simd.gemv({key_columns.rows().data, key_columns.col_step}, keys.size(), sizes_.depth, queries, sharers_,
              {scratch, keys.size()});
    for (int64_t i = 0; i < sharers_; ++i) {
      const MutableRows row{scratch + i * keys.size(), 0};
      float unused = 0;
      const OnlineSoftmax state{&results.maximum(part, first + i), &results.sum(part, first + i), &unused};
      *state.maxima = std::numeric_limits<float>::lowest();
      *state.sums = 0;
      scores.finish(simd, head_at(first + i).scores.from(0, keys.begin), 1, keys.size(), row);
      for (int64_t key = std::max(head.visible.end(0), keys.begin); key < keys.end; ++key)
        row.data[key - keys.begin] -= kInfinity;
      simd.continue_softmax(row, 1, keys.size(), state);
    }
    simd.gemv_transposed(head.values.from(keys.begin, 0).rows(), keys.size(), sizes_.value_depth,
                         {scratch, keys.size()}, sharers_, {results.mixed(part, first), sizes_.value_depth + 2});
  };
  const int64_t grain = grain_for(sizes_.keys / parts_ * (sizes_.depth + sizes_.value_depth));
  cores.threads.for_ranges(sizes_.heads / sharers_ * parts_, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t task = begin; task < end; ++task) attend(task, cores.scratch(worker));
  });
  for (int64_t head = 0; head < sizes_.heads; ++head) join_parts(simd, results, head, cores.scratch(0), head_at(head));
}

void DecodeAttention::join_parts(const SimdKernels& simd, const Results& results, int64_t head, float* weights,
                                 const AttentionHead& operands) const {
  float maximum = results.maximum(0, head);
  for (int64_t part = 1; part < parts_; ++part) maximum = std::max(maximum, results.maximum(part, head));
  float sum = 0;
  for (int64_t part = 0; part < parts_; ++part) {
    weights[part] = std::exp(results.maximum(part, head) - maximum);
    sum += weights[part] * results.sum(part, head);
  }
  float* const output = operands.output.data;
  if (UndefinedRowWriter(undefined_rows_, operands, sizes_.value_depth).write(0, sum, output)) return;
  const float denominator = softmax_denominator(operands, maximum, sum);
  for (float& weight : std::span(weights, parts_)) weight /= denominator;
  simd.gemv_transposed({results.mixed(0, head), results.heads * (results.depth + 2)}, parts_, sizes_.value_depth,
                       {weights, 0}, 1, {output, 0});
}

}  // namespace ferrule::cpu
