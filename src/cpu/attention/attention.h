// What the two attention kernels have in common: `softmax(scores(queries × keys)) × values`, for a batch of heads.
#pragma once

#include "core/visible_keys.h"
#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {

struct AttentionSizes {
  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;

  double flops() const { return GemmShape{heads, queries, keys, depth + value_depth}.flops(); }
};

/// What a query gives whose softmax is NaN, as when every key is masked.
enum class UndefinedRows : uint8_t {
  kNaN,
  kZeroWeights,   ///< Each value has a weight of 0, so only what is not finite among them shows.
  kZeroIfMasked,  ///< Zeros, if positions and the addends hide every key. All operands of the scores are addends.
};

struct AttentionHead {
  Rows queries;
  MatrixOperand keys;    ///< [depth][keys]
  MatrixOperand values;  ///< [keys][value_depth]
  MutableRows output;
  Operands scores;  ///< For the epilogue of the first GEMM.
  /// If this hides any key, each key and each value must be contiguous.
  VisibleKeys visible;
  float sink = -kInfinity;

  /// The keys outside these are never read.
  Range readable_keys() const { return {visible.begin(0), visible.count}; }
};

using AttentionHeads = FunctionRef<AttentionHead(int64_t index)>;

/// The denominator of a softmax whose keys have this largest score, and this sum of `exp(score - maximum)`.
float softmax_denominator(const AttentionHead& head, float maximum, float sum);

/// Writes the results of the queries of one head whose softmax is undefined.
class UndefinedRowWriter {
 public:
  UndefinedRowWriter(UndefinedRows rule, const AttentionHead& head, int64_t value_depth)
      : rule_(rule), head_(head), value_depth_(value_depth) {}

  /// Takes the query's sum of `exp(score - maximum)`. Returns false, with nothing written, if the row is to be computed
  /// as usual. The rows that it has written must stay as they are while it lives.
  bool write(int64_t query, float sum, float* row);

 private:
  bool is_masked(int64_t query) const;

  UndefinedRows rule_;
  const AttentionHead& head_;
  int64_t value_depth_;
  const float* zero_weighted_ = nullptr;
};

}  // namespace ferrule::cpu
