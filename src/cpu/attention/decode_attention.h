#pragma once

#include "cpu/attention/attention.h"

namespace ferrule::cpu {

/// Attention for one query, as in decoding. It is bound by reading the keys and values, so it reads them
/// where they lie, and once for all the heads that share them. Each key and each value must be contiguous.
///
/// The keys are cut into parts, to give work to more threads than there are heads.
class DecodeAttention {
 public:
  static constexpr RegisterEpilogue kRegisters = RegisterEpilogue::kNothing;

  /// Each run of `sharers` heads has the same keys and values.
  DecodeAttention(const AttentionSizes& sizes, int64_t sharers, UndefinedRows undefined_rows);

  size_t scratch_bytes() const;
  /// Of the memory that the threads share.
  int64_t shared_floats() const { return sizes_.heads * parts_ * (sizes_.value_depth + 2); }
  void run(const Cores& cores, const Epilogue& scores, float* shared, AttentionHeads head_at) const;

 private:
  struct Results;

  void join_parts(const SimdKernels& simd, const Results& results, int64_t head, float* weights,
                  const AttentionHead& operands) const;

  AttentionSizes sizes_;
  int64_t sharers_;
  int64_t parts_;
  UndefinedRows undefined_rows_;
};

}  // namespace ferrule::cpu
