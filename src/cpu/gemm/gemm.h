// The matrix product above the register tiles: blocks for the caches, and tasks for the threads.
#pragma once

#include "core/integer_math.h"
#include "cpu/common/cores.h"
#include "cpu/gemm/epilogue.h"

namespace ferrule::cpu {

/// Multiplies a block of any depth, on the calling thread. The addends are read before `c` is first written.
void multiply(const SimdKernels& simd, const GemmBlock& block);
/// The same, with the scale, addends and clamp of an epilogue, whose operands start at the block's first element.
void multiply(const SimdKernels& simd, GemmBlock block, const Epilogue& epilogue, const Operands& operands);

struct GemmShape {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;

  double flops() const {
    return 2.0 * static_cast<double>(batch * rows) * static_cast<double>(cols) * static_cast<double>(depth);
  }
};

/// Cuts a batch of products into tasks that fit the second-level cache and keep the threads evenly busy.
class GemmTasks {
 public:
  struct Task {
    int64_t item;  ///< Of the batch.
    Range rows;
    Range cols;
    /// Lacks only `a` and `c`. It is as deep as the product, in one tap.
    GemmBlock block;
  };

  GemmTasks(const SimdKernels& simd, const GemmShape& shape, int threads);

  const GemmShape& shape() const { return shape_; }
  /// The most rows of any task.
  int64_t max_rows() const { return ceil_div(shape_.rows, row_parts_); }
  /// The most columns, in whole panels.
  int64_t max_cols(const SimdKernels& simd) const {
    return ceil_div(ceil_div(shape_.cols, simd.panel_width), col_parts_) * simd.panel_width;
  }

  /// For products that find their own weights: `b` is left null.
  void for_each(const Cores& cores, FunctionRef<void(Task& task, int worker)> run) const {
    for_each(cores, [](int64_t) { return Weights(); }, run);
  }
  /// `packed_b` gives the packed right-hand matrix of an item.
  void for_each(const Cores& cores, FunctionRef<Weights(int64_t item)> packed_b,
                FunctionRef<void(Task& task, int worker)> run) const;

 private:
  GemmShape shape_;
  int64_t row_parts_ = 1;
  int64_t col_parts_ = 1;
  bool is_by_rows_ = false;
  bool is_worth_threads_ = false;
};

}  // namespace ferrule::cpu
