#include "cpu/kernels/token_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ferrule::cpu {
namespace {

// The parts must not depend on the threads, or the results would. An even number suits most.
int64_t parts_for(int64_t keys) { return keys <= 64 ? 1 : 2 * ceil_div(keys, 512); }

}  // namespace

/// Of each head in each part: the values mixed by `exp(score - maximum)`, that maximum, and the sum of the weights.
struct TokenAttention::Results {
  float* mixed(int64_t part, int64_t head) const { return memory + (part * heads + head) * (depth + 2); }
  float& maximum(int64_t part, int64_t head) const { return mixed(part, head)[depth]; }
  float& sum(int64_t part, int64_t head) const { return mixed(part, head)[depth + 1]; }

  float* memory;
  int64_t heads;
  int64_t depth;
};

TokenAttention::TokenAttention(const Attention::Sizes& sizes, int64_t sharers, bool zero_undefined_rows)
    : sizes_(sizes), sharers_(sharers), parts_(parts_for(sizes.keys)), zero_undefined_rows_(zero_undefined_rows) {}

size_t TokenAttention::scratch_bytes() const {
  return static_cast<size_t>(std::max(parts_, sharers_ * ceil_div(sizes_.keys, parts_))) * sizeof(float);
}

void TokenAttention::run(const Cores& cores, const Epilogue& scores, float* shared,
                         FunctionRef<Attention::Head(int64_t)> head_at) const {
  const SimdKernels& simd = cores.simd;
  const Results results{shared, sizes_.heads, sizes_.value_depth};
  const auto attend = [&](int64_t task, float* scratch) {
    const int64_t first = task / parts_ * sharers_;
    const int64_t part = task % parts_;
    const Range keys = part_of(sizes_.keys, parts_, part);
    const Attention::Head head = head_at(first);
    const MatrixOperand key_columns = head.keys.from(0, keys.begin);
    // Neighbouring heads are evenly spaced.
    const Rows queries{head.queries.data, sharers_ > 1 ? head_at(first + 1).queries.data - head.queries.data : 0};
    simd.dot_rows({key_columns.rows().data, key_columns.col_step}, keys.size(), sizes_.depth, queries, sharers_,
                  {scratch, keys.size()});
    for (int64_t i = 0; i < sharers_; ++i) {
      const MutableRows row{scratch + i * keys.size(), 0};
      float unused = 0;
      const RunningSoftmax state{&results.maximum(part, first + i), &results.sum(part, first + i), &unused};
      *state.maxima = std::numeric_limits<float>::lowest();
      *state.sums = 0;
      scores.finish(simd, head_at(first + i).scores.from(0, keys.begin), 1, keys.size(), row);
      simd.continue_softmax(row, 1, keys.size(), state);
    }
    simd.mix_rows(head.values.from(keys.begin, 0).rows(), keys.size(), sizes_.value_depth, {scratch, keys.size()},
                  sharers_, {results.mixed(part, first), sizes_.value_depth + 2});
  };
  const int64_t grain = grain_for(sizes_.keys / parts_ * (sizes_.depth + sizes_.value_depth));
  cores.threads.for_ranges(sizes_.heads / sharers_ * parts_, grain, [&](int64_t begin, int64_t end, int seat) {
    for (int64_t task = begin; task < end; ++task) attend(task, cores.scratch(seat));
  });
  for (int64_t head = 0; head < sizes_.heads; ++head) join_parts(simd, results, head, cores.scratch(0), head_at(head));
}

void TokenAttention::join_parts(const SimdKernels& simd, const Results& results, int64_t head, float* weights,
                                const Attention::Head& operands) const {
  float maximum = results.maximum(0, head);
  for (int64_t part = 1; part < parts_; ++part) maximum = std::max(maximum, results.maximum(part, head));
  float sum = 0;
  for (int64_t part = 0; part < parts_; ++part) {
    weights[part] = std::exp(results.maximum(part, head) - maximum);
    sum += weights[part] * results.sum(part, head);
  }
  float* const output = operands.output.data;
  if (zero_undefined_rows_ && (sum == 0 || std::isnan(sum)))
    return mix_with_zero_weights(operands.values, sizes_, output);
  for (float& weight : std::span(weights, parts_)) weight /= sum;
  simd.mix_rows({results.mixed(0, head), results.heads * (results.depth + 2)}, parts_, sizes_.value_depth, {weights, 0},
                1, {output, 0});
}

}  // namespace ferrule::cpu
