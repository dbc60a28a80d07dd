#pragma once

#include <map>
#include <optional>

#include "backend/binder.h"
#include "backend/fused_views.h"
#include "ops/pointwise_program.h"

namespace ferrule {

/// The value of a constant that has one element.
std::optional<float> scalar_of(const NodeGroup& group, const Edge* edge);
/// Of a node for which `is_fixed_quantization` held before it was fused.
Quantization quantization_of(const NodeGroup& group, const Node& node);

/// The elementwise nodes of a group, as a program over the group's inputs.
class Expression {
 public:
  /// With `sums`, the expression starts from that edge, which is the result of a GEMM and becomes operand 0.
  explicit Expression(const Edge* sums);

  /// Both return false if the program would be too long.
  bool append(const NodeGroup& group, std::span<const Node* const> nodes);
  /// The factors and the bias of the GEMM or convolution that makes the sums, and then its epilogue. It also fails for
  /// a convolution of unknown rank.
  bool append_gemm(const NodeGroup& group, const GemmView& parts);

  const PointwiseProgram& program() const { return program_; }
  bool reads_input(int position) const;
  /// A view for each operand. That of the sums is a placeholder.
  std::vector<View> operands(const Binder& binder) const;

 private:
  struct Source {
    int position = -1;
    size_t trailing_axes = 0;
  };

  /// `trailing_axes` of size 1 are appended to the addend's shape.
  void add_to_sums(const NodeGroup& group, const Edge* addend, float factor = 1, size_t trailing_axes = 0);
  int term_for(const NodeGroup& group, const Edge* edge);
  int operand_term(Source source);
  int compile(const NodeGroup& group, const Node& node);
  int compile_quantization(const NodeGroup& group, const Node& node);

  const Edge* sums_;
  PointwiseProgram program_;
  std::vector<Source> sources_;
  std::map<const Edge*, int> terms_;
};

}  // namespace ferrule
