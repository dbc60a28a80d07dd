#pragma once

#include "cpu/kernels/attention.h"

namespace ferrule::cpu {

/// Attention for one query, as when text is generated. It is bound by reading the keys and values, so it reads them
/// where they lie, and once for all the heads that share them. Each key and each value must be contiguous.
///
/// The keys are cut into parts, to give work to more threads than there are heads.
class TokenAttention {
 public:
  static constexpr Epilogue::Registers kRegisters = Epilogue::Registers::kNothing;

  /// Each run of `sharers` heads has the same keys and values.
  TokenAttention(const Attention::Sizes& sizes, int64_t sharers, bool zero_undefined_rows);

  size_t scratch_bytes() const;
  /// Of the memory that the threads share.
  int64_t shared_floats() const { return sizes_.heads * parts_ * (sizes_.value_depth + 2); }
  void run(const Cores& cores, const Epilogue& scores, float* shared,
           FunctionRef<Attention::Head(int64_t index)> head_at) const;

 private:
  struct Results;

  void join_parts(const SimdKernels& simd, const Results& results, int64_t head, float* weights,
                  const Attention::Head& operands) const;

  Attention::Sizes sizes_;
  int64_t sharers_;
  int64_t parts_;
  bool zero_undefined_rows_;
};

}  // namespace ferrule::cpu
