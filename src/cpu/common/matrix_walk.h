#pragma once

#include <span>
#include <vector>

#include "core/strided.h"
#include "core/threads.h"

namespace ferrule::cpu {

/// Walks several arrays of one shape together, as matrices made of the last two axes, and shares those among threads.
class MatrixWalk {
 public:
  /// The shape must not be empty of elements. Axes are taken in the order given.
  MatrixWalk(Shape shape, std::vector<Strides> operands);

  int64_t row_stride(size_t operand) const { return operands_[operand][shape_.size() - 2]; }
  int64_t col_step(size_t operand) const { return operands_[operand].back(); }

  /// Calls `visit` on pieces that cover the arrays. `offsets` has each operand's first element of the piece.
  void for_each(const Threads& threads,
                FunctionRef<void(std::span<const int64_t> offsets, int64_t rows, int64_t cols)> visit) const;

 private:
  Shape shape_;
  std::vector<Strides> operands_;
};

/// Sorts the axes so that the first operand is walked in the order of its memory, and merges those that allow it.
void simplify_axes(Shape& shape, std::span<Strides> operands);

}  // namespace ferrule::cpu
