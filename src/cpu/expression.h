#pragma once

#include <map>
#include <optional>

#include "cpu/lowering.h"
#include "cpu/pointwise.h"

namespace ferrule::cpu {

/// The value of a constant that has one element.
std::optional<float> scalar_of(const NodeGroup& group, const Edge* edge);
/// Of a node for which `is_fixed_quantization` held before it was fused.
Quantization quantization_of(const NodeGroup& group, const Node& node);

/// The elementwise nodes of a group, as a program over the group's inputs.
class Expression {
 public:
  /// With `sums`, the expression starts from that edge, which is the result of a product and becomes operand 0.
  Expression(const Lowering& lowering, const Edge* sums) : Expression(sums) { simd_ = &lowering.simd; }
  /// For another device, which takes only its program and its operands.
  explicit Expression(const Edge* sums);

  /// For what the product itself does to its sums. Both come before `append`.
  void scale_sums(float factor);
  /// `trailing_axes` of size 1 are appended to the addend's shape.
  void add_to_sums(const NodeGroup& group, const Edge* addend, float factor = 1, size_t trailing_axes = 0);
  /// Returns false if the program would be too long.
  bool append(const NodeGroup& group, std::span<const Node* const> nodes);

  const PointwiseProgram& program() const { return program_; }
  bool reads_input(int position) const;
  /// A view for each operand. That of the sums is a placeholder.
  std::vector<View> operands(const Binder& binder) const;

  /// The expression as an epilogue, whose operands are then added to `work`, if those are matrices like the sums.
  std::optional<BoundEpilogue> as_epilogue(const Binder& binder, const SumsLayout& layout, Work& work) const;
  /// Emits a product and the expression, as its epilogue or else as a step of its own, and returns the result. That has
  /// the shape of the binder's output if `is_output`, and otherwise that of the sums.
  View bind_after(Binder& binder, const SumsLayout& layout, FunctionRef<void(Sums&)> emit_product,
                  bool is_output = true) const;

 private:
  struct Source {
    int position = -1;
    size_t trailing_axes = 0;
  };

  int term_for(const NodeGroup& group, const Edge* edge);
  int operand_term(Source source);
  int compile(const NodeGroup& group, const Node& node);
  int compile_quantization(const NodeGroup& group, const Node& node);
  int compile_power(const NodeGroup& group, const Node& node);

  const SimdKernels* simd_ = nullptr;
  const Edge* sums_;
  PointwiseProgram program_;
  std::vector<Source> sources_;
  std::map<const Edge*, int> terms_;
};

/// The bias of a Conv or ConvTranspose, which is the first of `nodes`, and the others. Absent if the rank is not known.
std::optional<Expression> convolution_expression(const Lowering& lowering, std::span<const Node* const> nodes);

}  // namespace ferrule::cpu
