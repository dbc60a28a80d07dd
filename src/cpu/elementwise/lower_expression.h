#pragma once

#include <optional>

#include "backend/expression.h"
#include "cpu/elementwise/lower_pointwise.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {

/// An expression with the means to run it on the CPU.
class CpuExpression : public Expression {
 public:
  CpuExpression(const Lowering& lowering, const Edge* sums) : Expression(sums), simd_(&lowering.simd) {}

  /// The expression as an epilogue, whose operands are then added to `work`, if those are matrices like the sums.
  std::optional<BoundEpilogue> as_epilogue(const Binder& binder, const SumsLayout& layout, Work& work) const;
  /// Emits a GEMM and the expression, as its epilogue or else as a step of its own, and returns the result. That has
  /// the shape of the binder's output if `is_output`, and otherwise that of the sums.
  View bind_after(Binder& binder, const SumsLayout& layout, FunctionRef<void(Sums&)> emit_gemm,
                  bool is_output = true) const;

 private:
  const SimdKernels* simd_;
};

/// All that follows the sums of a GEMM or a convolution, if `append_gemm` takes it.
std::optional<CpuExpression> gemm_expression(const Lowering& lowering, const GemmView& parts);

}  // namespace ferrule::cpu
