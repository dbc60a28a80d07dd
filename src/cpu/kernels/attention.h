#pragma once

#include "cpu/kernels/gemm.h"

namespace ferrule::cpu {

/// `softmax(scores(queries × keys)) × values` for a batch of heads. The scores exist only a block at a time, in the
/// cache, and the softmax is carried from one block of keys to the next. Keys at the end of a block that an added
/// mask hides from all its queries, as causal and padding masks do, are skipped.
class Attention {
 public:
  struct Sizes {
    int64_t heads = 0;
    int64_t queries = 0;
    int64_t keys = 0;
    int64_t depth = 0;
    int64_t value_depth = 0;

    double flops() const { return GemmShape{heads, queries, keys, depth + value_depth}.flops(); }
  };

  struct Head {
    Rows queries;
    MatrixOperand keys;    ///< [depth][keys]
    MatrixOperand values;  ///< [keys][value_depth]
    MutableRows output;
    Operands scores;  ///< For the epilogue of the first product.
  };

  /// With `zero_undefined_rows`, a query whose softmax is NaN, as when every key is masked, gives each value a weight
  /// of 0.
  Attention(const SimdKernels& simd, const Sizes& sizes, bool zero_undefined_rows, int threads);

  static constexpr Epilogue::Registers kRegisters = Epilogue::Registers::kScaleAndAddends;

  size_t scratch_bytes() const;
  void run(const Cores& cores, const Epilogue& scores, FunctionRef<Head(int64_t index)> head_at) const;

 private:
  /// Returns false, with nothing written, if skipping masked keys could change the result.
  bool attend(const SimdKernels& simd, const Epilogue& epilogue, const Head& head, Range queries, bool may_skip,
              float* scratch) const;

  Sizes sizes_;
  bool zero_undefined_rows_;
  int64_t key_parts_;
  int64_t query_parts_;
  int64_t max_keys_;
  int64_t packed_keys_size_;
  int64_t packed_values_size_;
};

/// The values of a head, mixed with weights of 0. That is NaN for each feature that is not finite for some key.
void mix_with_zero_weights(const MatrixOperand& values, const Attention::Sizes& sizes, float* mixed);

}  // namespace ferrule::cpu
