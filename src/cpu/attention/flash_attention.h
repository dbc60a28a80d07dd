#pragma once

#include "cpu/attention/attention.h"
#include "cpu/attention/packed_operand.h"

namespace ferrule::cpu {

/// Flash attention, for many queries. The scores exist only a block at a time, in the cache, and an online softmax is
/// carried from one block of keys to the next.
///
/// Keys that are hidden from a whole block of queries are skipped: those that their positions hide, and those at the
/// end of a block that an added mask hides. That never changes a result. A NaN spreads even with a weight of 0, so
/// nothing is skipped where there may be one.
class FlashAttention {
 public:
  static constexpr RegisterEpilogue kRegisters = RegisterEpilogue::kScaleAndAddends;

  /// Unless attention `is_causal`, all queries of a head must see the same keys by position.
  FlashAttention(const SimdKernels& simd, const AttentionSizes& sizes, UndefinedRows undefined_rows, bool is_causal,
                 Accuracy accuracy, int threads);

  size_t scratch_bytes() const;
  void run(const Cores& cores, const Epilogue& scores, AttentionHeads head_at) const;

 private:
  class Task;

  int64_t left_floats() const;

  bool are_hidden_keys_finite(const Cores& cores, AttentionHeads head_at) const;

  AttentionSizes sizes_;
  UndefinedRows undefined_rows_;
  bool is_causal_;
  PackedMatrix all_keys_;  // Only its layout: keys are packed a part at a time.
  int64_t key_parts_;
  int64_t query_parts_;
  int64_t max_keys_;
  PackedOperand keys_;
  PackedOperand values_;
};

}  // namespace ferrule::cpu
