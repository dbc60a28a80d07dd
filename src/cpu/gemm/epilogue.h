#pragma once

#include "cpu/elementwise/pointwise.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

/// What becomes of the sums of a GEMM or convolution: a program whose operand 0 stands for them. Its first steps are
/// done in registers, before the sums are stored. The rest runs on each block while that is still in the cache.
class Epilogue {
 public:
  /// Leaves the sums as they are.
  Epilogue() = default;
  explicit Epilogue(Clamp clamp) : clamp_(clamp) {}
  /// Only the strides of the operands matter here.
  Epilogue(const PointwiseProgram& program, const Operands& operands, RegisterEpilogue registers);

  float scale() const { return scale_; }
  /// One of the two addends, or nothing.
  Rows addend(size_t index, const Operands& operands) const {
    return addends_[index] > 0 ? operands[addends_[index]].rows() : Rows();
  }
  Clamp clamp() const { return clamp_; }
  /// Whether it does nothing but scale the sums and add the first addend.
  bool only_adds_one() const;
  /// Whether an operand is read only as an addend, so that the result may take its memory.
  bool may_overwrite(int operand) const;

  bool has_rest() const { return rest_.terms().size() > 1; }
  /// Runs what was not done in registers. The operands start at the block's first element.
  void finish(const SimdKernels& simd, const Operands& operands, int64_t rows, int64_t cols, MutableRows block) const;

 private:
  float scale_ = 1;
  std::array<int, 2> addends_{};
  Clamp clamp_;
  PointwiseProgram rest_;
};

}  // namespace ferrule::cpu
