#include "cpu/attention/flash_attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {
namespace {

// A block of scores fits the first-level cache, and the packed keys and values the second.
constexpr int64_t kQueryBlock = 24;
constexpr int64_t kKeyBlock = 256;
// Each task packs the keys and values anew, which this many queries repay.
constexpr int64_t kLeastQueriesPerTask = 48;
constexpr int64_t kMostQueriesPerTask = 768;

// A score whose mask is below `kMasked` has a weight of exactly 0, if its product is moderate and another score of its
// row is above `kSeen`.
constexpr float kMasked = -1e30F;
constexpr float kSeen = -1e28F;
constexpr float kMostModerateSquares = 1e20F;
constexpr float kMostModerateScale = 1e6F;

bool is_moderate(const SimdKernels& simd, const float* values, int64_t count) {
  return simd.reduce_row(Reduction::kSumOfSquares, values, count) < kMostModerateSquares;
}

// Keys are skipped in whole groups of the softmax's sum, so that its order stays the same.
int64_t skipping_unit(const SimdKernels& simd) { return 4 * simd.lanes; }

// How many keys are left without those at the end that are masked for every row.
int64_t unmasked_keys(const SimdKernels& simd, Rows mask, int64_t rows, int64_t keys) {
  const int64_t unit = skipping_unit(simd);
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

struct Skipping {
  bool by_position;
  bool by_mask;
};

}  // namespace

/// Some queries of one head, against all its keys.
class FlashAttention::Task {
 public:
  Task(const FlashAttention& plan, const SimdKernels& simd, const Epilogue& epilogue, const AttentionHead& head,
       Range queries, float* scratch)
      : plan_(plan), sizes_(plan.sizes_), simd_(simd), epilogue_(epilogue), head_(head), queries_(queries) {
    const auto take = [&](int64_t count) { return std::exchange(scratch, scratch + count); };
    key_memory_ = take(plan.keys_.float_count());
    value_memory_ = take(plan.values_.float_count());
    left_memory_ = reinterpret_cast<std::byte*>(take(plan.left_floats()));
    scores_ = {take(kQueryBlock * plan.max_keys_), plan.max_keys_};
    // Rows of the output may lie so far apart that they would crowd a few sets of the cache.
    mixed_ = {take(queries.size() * sizes_.value_depth), sizes_.value_depth};
    softmax_ = {take(queries.size()), take(queries.size()), take(queries.size())};
  }

  /// Returns false, with nothing written, if skipping by the mask could change the result.
  bool run(Skipping skipping) {
    skipping_ = skipping;
    has_skipped_by_mask_ = false;
    std::fill_n(softmax_.maxima, queries_.size(), std::numeric_limits<float>::lowest());
    std::fill_n(softmax_.sums, queries_.size(), 0.0F);
    const Range readable = head_.readable_keys();
    is_first_part_ = true;
    for (int64_t part = 0; part < plan_.key_parts_; ++part) {
      keys_ = plan_.all_keys_.part(plan_.key_parts_, part);
      keys_ = {std::max(keys_.begin, readable.begin), std::min(keys_.end, readable.end)};
      if (keys_.size() <= 0 || columns_for(queries_).size() == 0) continue;
      if (!attend_to_part()) return false;
      is_first_part_ = false;
    }
    if (has_skipped_by_mask_ && !(simd_.reduce_row(Reduction::kMin, softmax_.maxima, queries_.size()) > kSeen))
      return false;
    finish();
    return true;
  }

 private:
  // The keys of the present part that some of these queries see, counted from its first.
  Range columns_for(Range queries) const {
    if (!skipping_.by_position) return {0, keys_.size()};
    const int64_t begin = std::max<int64_t>(head_.visible.begin(queries.begin) - keys_.begin, 0);
    const int64_t end = std::min(head_.visible.end(queries.end - 1) - keys_.begin, keys_.size());
    if (begin >= end) return {};
    const int64_t unit = std::lcm(skipping_unit(simd_), plan_.all_keys_.kernel->tile.cols);
    return {begin / unit * unit, std::min(round_up(end, unit), keys_.size())};
  }

  Rows query_rows(int64_t first) const {
    return {head_.queries.data + first * head_.queries.stride, head_.queries.stride};
  }

  bool attend_to_part() {
    // A window would have the values read from the middle of what is rounded together.
    const bool has_window = head_.visible.has_window();
    packed_keys_ =
        plan_.keys_.pack(simd_, head_.keys.from(0, keys_.begin), sizes_.depth, keys_.size(), true, key_memory_);
    packed_values_ = plan_.values_.pack(simd_, head_.values.from(keys_.begin, 0), keys_.size(), sizes_.value_depth,
                                        !has_window, value_memory_);
    is_part_checked_ = false;
    for (int64_t first = queries_.begin; first < queries_.end; first += kQueryBlock) {
      const Range block{first, std::min(first + kQueryBlock, queries_.end)};
      Range columns = columns_for(block);
      const Operands operands = head_.scores.from(block.begin, keys_.begin + columns.begin);
      const int64_t unmasked = skipping_.by_mask
                                   ? unmasked_keys(simd_, epilogue_.addend(0, operands), block.size(), columns.size())
                                   : columns.size();
      if (unmasked < columns.size() && !may_skip_masked_keys(block)) return false;
      columns.end = columns.begin + unmasked;
      attend(block, columns, operands);
    }
    return true;
  }

  bool may_skip_masked_keys(Range block) {
    bool may_skip =
        is_part_checked_ || (is_moderate(simd_, packed_keys_.floats.data(), std::ssize(packed_keys_.floats)) &&
                             is_moderate(simd_, packed_values_.floats.data(), std::ssize(packed_values_.floats)));
    for (int64_t query = block.begin; query < block.end; ++query)
      may_skip &= is_moderate(simd_, query_rows(query).data, sizes_.depth);
    has_skipped_by_mask_ = is_part_checked_ = true;
    return may_skip;
  }

  void attend(Range block, Range columns, const Operands& operands) {
    const int64_t row = block.begin - queries_.begin;
    const MutableRows mixed{mixed_.data + row * mixed_.stride, mixed_.stride};
    if (columns.size() == 0) {
      if (is_first_part_) std::fill_n(mixed.data, block.size() * mixed.stride, 0.0F);
      return;
    }
    const PackedMatrix keys = packed_keys_.matrix.columns(columns);
    multiply(simd_,
             {.rows = block.size(),
              .a = packed_for(keys, {query_rows(block.begin).data, head_.queries.stride}, block.size(), left_memory_),
              .b = keys,
              .c = scores_},
             epilogue_, operands);
    if (plan_.is_causal_) hide_by_position(block, {keys_.begin + columns.begin, keys_.begin + columns.end});
    simd_.continue_softmax(scores_, block.size(), columns.size(),
                           {softmax_.maxima + row, softmax_.sums + row, softmax_.factors + row});
    if (!is_first_part_) simd_.scale_rows(mixed, block.size(), sizes_.value_depth, softmax_.factors + row);
    const PackedMatrix values = packed_values_.matrix.rows(columns);
    const LeftRows weights{.data = scores_.data, .stride = scores_.stride, .may_drop_tiny = true};
    multiply({.rows = block.size(),
              .a = packed_for(values, weights, block.size(), left_memory_),
              .b = values,
              .c = mixed,
              .addends = {{is_first_part_ ? nullptr : mixed.data, mixed.stride}}});
  }

  void hide_by_position(Range block, Range keys) const {
    const VisibleKeys& visible = head_.visible;
    if (visible.begin(block.end - 1) <= keys.begin && visible.end(block.begin) >= keys.end) return;
    const auto column_of = [&](int64_t key) { return std::clamp<int64_t>(key - keys.begin, 0, keys.size()); };
    for (int64_t query = block.begin; query < block.end; ++query) {
      const std::span row(scores_.data + (query - block.begin) * scores_.stride, keys.size());
      for (const std::span hidden :
           {row.first(column_of(visible.begin(query))), row.subspan(column_of(visible.end(query)))}) {
        if (skipping_.by_position) {
          std::ranges::fill(hidden, -kInfinity);
        } else {
          for (float& score : hidden) score -= kInfinity;
        }
      }
    }
  }

  void finish() {
    if (is_first_part_) std::fill_n(mixed_.data, queries_.size() * mixed_.stride, 0.0F);
    UndefinedRowWriter undefined_rows(plan_.undefined_rows_, head_, sizes_.value_depth);
    for (int64_t row = 0; row < queries_.size(); ++row) {
      const float sum = softmax_.sums[row];
      const bool is_written = undefined_rows.write(queries_.begin + row, sum, mixed_.data + row * mixed_.stride);
      softmax_.factors[row] = is_written ? 1 : 1 / softmax_denominator(head_, softmax_.maxima[row], sum);
    }
    simd_.scale_rows(mixed_, queries_.size(), sizes_.value_depth, softmax_.factors);
    copy_rows(simd_, {mixed_.data, mixed_.stride}, queries_.size(), sizes_.value_depth,
              {head_.output.data + queries_.begin * head_.output.stride, head_.output.stride});
  }

  const FlashAttention& plan_;
  const AttentionSizes& sizes_;
  const SimdKernels& simd_;
  const Epilogue& epilogue_;
  const AttentionHead& head_;
  Range queries_;
  float* key_memory_;
  float* value_memory_;
  std::byte* left_memory_;
  MutableRows scores_;
  MutableRows mixed_;
  OnlineSoftmax softmax_{};

  Skipping skipping_{};
  bool has_skipped_by_mask_ = false;
  Range keys_;  // The part that is packed.
  PackedOperand::Packed packed_keys_;
  PackedOperand::Packed packed_values_;
  bool is_first_part_ = true;
  bool is_part_checked_ = false;
};

FlashAttention::FlashAttention(const SimdKernels& simd, const AttentionSizes& sizes, UndefinedRows undefined_rows,
                               bool is_causal, Accuracy accuracy, int threads)
    : sizes_(sizes),
      undefined_rows_(undefined_rows),
      is_causal_(is_causal),
      all_keys_(matrix_layout(simd, sizes.depth, sizes.keys)),
      key_parts_(ceil_div(sizes.keys, kKeyBlock)),
      query_parts_(ceil_div(sizes.queries, kMostQueriesPerTask)),
      max_keys_(all_keys_.widest_part(key_parts_)),
      keys_(simd, {ceil_div(sizes.queries, query_parts_ * kQueryBlock), kQueryBlock, max_keys_, sizes.depth}, accuracy),
      values_(simd, {ceil_div(sizes.queries, query_parts_ * kQueryBlock), kQueryBlock, sizes.value_depth, max_keys_},
              accuracy) {
  // Later queries of a causal head have more keys, so only whole heads are equal shares.
  const auto is_balanced = [&] {
    const int64_t tasks = sizes.heads * query_parts_;
    return (is_causal ? sizes.heads : tasks) % threads == 0 || tasks >= 8 * int64_t{threads};
  };
  while (!is_balanced() && sizes.queries / (query_parts_ + 1) >= kLeastQueriesPerTask) ++query_parts_;
}

int64_t FlashAttention::left_floats() const {
  return std::max(keys_.left_bytes(kQueryBlock), values_.left_bytes(kQueryBlock)) / int64_t{sizeof(float)};
}

size_t FlashAttention::scratch_bytes() const {
  const int64_t blocks = keys_.float_count() + values_.float_count() + left_floats() + kQueryBlock * max_keys_;
  return static_cast<size_t>(blocks + ceil_div(sizes_.queries, query_parts_) * (sizes_.value_depth + 3)) *
         sizeof(float);
}

bool FlashAttention::are_hidden_keys_finite(const Cores& cores, AttentionHeads head_at) const {
  std::atomic<bool> are_finite = true;
  const auto check_head = [&](const AttentionHead& head, float* sums) {
    const VisibleKeys& visible = head.visible;
    const Range keys{visible.begin(sizes_.queries - 1) > visible.begin(0) ? visible.begin(0) : visible.end(0),
                     visible.count};
    const auto check_rows = [&](Rows rows, int64_t depth) {
      cores.simd.reduce_columns(Reduction::kSum, rows, keys.size(), depth, 1, sums);
      if (!is_moderate(cores.simd, sums, depth)) are_finite.store(false, std::memory_order_relaxed);
    };
    if (keys.size() <= 0) return;
    check_rows({head.keys.from(0, keys.begin).rows().data, head.keys.col_step}, sizes_.depth);
    check_rows(head.values.from(keys.begin, 0).rows(), sizes_.value_depth);
  };
  const int64_t grain = grain_for(sizes_.queries * (sizes_.depth + sizes_.value_depth));
  cores.threads.for_ranges(sizes_.heads, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t head = begin; head < end; ++head) check_head(head_at(head), cores.scratch(worker));
  });
  return are_finite;
}

void FlashAttention::run(const Cores& cores, const Epilogue& scores, AttentionHeads head_at) const {
  const bool by_position = is_causal_ && are_hidden_keys_finite(cores, head_at);
  const bool by_mask =
      sizes_.queries > kQueryBlock && scores.only_adds_one() && std::abs(scores.scale()) < kMostModerateScale;
  const auto run_task = [&](int64_t index, int worker) {
    const AttentionHead head = head_at(index / query_parts_);
    const Range queries = part_of(sizes_.queries, query_parts_, index % query_parts_);
    Task task(*this, cores.simd, scores, head, queries, cores.scratch(worker));
    if (!task.run({by_position, by_mask})) task.run({by_position, false});
  };
  const int64_t grain = grain_for(sizes_.keys * (sizes_.depth + sizes_.value_depth + sizes_.queries));
  if (is_causal_ && grain == 1) return cores.threads.for_each(sizes_.heads * query_parts_, run_task);
  cores.threads.for_ranges(sizes_.heads * query_parts_, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t index = begin; index < end; ++index) run_task(index, worker);
  });
}

}  // namespace ferrule::cpu
