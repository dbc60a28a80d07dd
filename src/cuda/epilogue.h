#pragma once

#include "cuda/lowering.h"

namespace ferrule::cuda {

/// All that follows the sums of a group's GEMM or convolution, if the kernels take it.
std::optional<Expression> gemm_expression(const NodeGroup& group);

/// What follows the sums of a GEMM or a convolution. A part of it may be fused into that call, and the rest is a chain.
class Epilogue {
 public:
  Epilogue(const Binder& binder, const Expression& expression)
      : rest_(expression.program()), operands_(expression.operands(binder)) {}

  /// They lie densely in `order`, whose last axis is the channels.
  struct Sums {
    Shape shape;
    Axes order;
    DataType type;
  };

  /// The same, with all that can be fused. Beside a ReLU, that is these `activations`, which are GELUs.
  Epilogue fused_into(const Sums& sums, std::span<const Opcode> activations) const;

  const FusedEpilogue& fused() const { return fused_; }
  bool has_rest() const { return rest_.terms().size() > 1; }

  /// Points a call at the fused addends.
  template <class Launch>
  void add_operands(Binder& binder, Emitter<Launch>& call, DataType type) const {
    call.reads(call->addends.residual, residual_);
    if (fused_.has_bias) call.reads(call->addends.bias, stored_as(binder, bias_, type));
  }

  /// Returns the finished output, which has `type` if there is a rest.
  View emit_rest(Binder& binder, const View& sums, DataType type) const;

 private:
  bool fuse_addend(const View& operand, const Sums& sums);

  PointwiseProgram rest_;  // Its operand 0 is the result of the call.
  std::vector<View> operands_;
  FusedEpilogue fused_;
  View residual_;
  View bias_;
};

}  // namespace ferrule::cuda
