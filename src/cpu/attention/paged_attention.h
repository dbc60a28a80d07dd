#pragma once

#include "core/paged_batch.h"
#include "cpu/attention/kv_page.h"
#include "cpu/common/cores.h"

namespace ferrule::cpu {

/// Flash attention on a paged KV cache. The heads that share a KV head are rows of one GEMM, so each page is read once
/// for them. The keys of a sequence with few queries are cut into parts, which threads take and which are merged after.
class PagedAttention {
 public:
  struct Sizes {
    int64_t heads;
    int64_t kv_heads;
    int64_t depth;
    int64_t value_depth;
  };

  /// [heads, tokens, features], with dense features.
  template <class Float>
  struct Heads {
    Float* data;
    int64_t head_stride;
    int64_t token_stride;

    Float* at(int64_t head, int64_t token) const { return data + head * head_stride + token * token_stride; }
  };

  struct Operands {
    PagedBatch batch;
    Heads<const float> queries;
    Heads<const float> keys;
    Heads<const float> values;
    Heads<float> output;
    Rows sinks;  ///< A row of one value for each head. It may be null.
  };

  PagedAttention(const SimdKernels& simd, const Sizes& sizes, const PagedAttentionAttributes& attributes);

  size_t scratch_bytes() const;
  void run(const Cores& cores, const Operands& operands) const;

 private:
  struct Task;
  struct Scratch;

  int64_t group() const { return sizes_.heads / sizes_.kv_heads; }
  int64_t first_key(const PagedSequence& sequence, int64_t query) const;
  std::byte* page_of(const PagedSequence& sequence, int64_t kv_head, int64_t position) const;
  Scratch carve(std::byte* memory) const;
  bool has_few_queries(const PagedSequence& sequence) const { return sequence.count <= queries_per_task_; }
  /// Writes those of the `positions` that are new.
  void store(const Operands& operands, const PagedSequence& sequence, int64_t first_token, int64_t kv_head,
             Range positions, float* spare) const;
  void store_shared_keys(const Cores& cores, const Operands& operands) const;
  std::vector<Task> cut_into_tasks(PagedBatch batch) const;
  /// `next_task` is the page to prefetch at the end.
  void attend(const SimdKernels& simd, const Operands& operands, const Task& task, const std::byte* next_task,
              const Scratch& scratch) const;
  void adjust_scores(const SimdKernels& simd, const Task& task, Range keys, float* scores) const;
  void write_results(const Operands& operands, const Task& task, std::span<const float> parts) const;

  Sizes sizes_;
  PagedAttentionAttributes attributes_;
  KvPageLayout page_;
  int64_t queries_per_task_;
  int64_t state_floats_;  // Of a task's unfinished results: the maxima, the sums and the weighted values.
};

}  // namespace ferrule::cpu
