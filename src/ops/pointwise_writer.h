// How an elementwise operator says what it computes, in the instructions that every device runs in one fused pass.
#pragma once

#include "ops/op_def.h"
#include "ops/pointwise_program.h"

namespace ferrule {

/// An operator's view of the program that it adds its terms to.
struct PointwiseWriter {
  const Attributes& attributes;
  size_t num_inputs;
  /// The term of an input.
  FunctionRef<int(size_t index)> input;
  /// The value of an input, if it is a constant of one element.
  FunctionRef<std::optional<float>(size_t index)> scalar;
  PointwiseProgram& program;

  int constant(float value) const { return program.constant(value); }
  int apply(Opcode opcode, std::initializer_list<int> arguments, float alpha = 0, float beta = 0) const {
    return program.apply(opcode, arguments, alpha, beta);
  }
};

/// For an operator that is one instruction.
template <Opcode kOpcode>
int write_unary(const PointwiseWriter& write) {
  return write.apply(kOpcode, {write.input(0)});
}

/// For one that combines any number of inputs, from the left.
template <Opcode kOpcode>
int write_fold(const PointwiseWriter& write) {
  if (write.num_inputs == 1) return write_unary<Opcode::kCopy>(write);
  int result = write.input(0);
  for (size_t i = 1; i < write.num_inputs; ++i) result = write.apply(kOpcode, {result, write.input(i)});
  return result;
}

inline int write_select(const PointwiseWriter& write) {
  return write.apply(Opcode::kSelect, {write.input(0), write.input(1), write.input(2)});
}

}  // namespace ferrule
