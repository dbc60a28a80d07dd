// The fused gradients of whole layers, and an optimizer's step. They are made only where the CPU's own kernels will run
// them, so most have no reference kernel: each is tested against the same gradient made of standard operators.
#pragma once

#include "ops/registry.h"

namespace ferrule {

/// Of the gradient of the attention node's result, and then that node's inputs and attributes, without sinks or a soft
/// cap: the gradients of the queries, the keys and the values.
inline constexpr std::string_view kAttentionGradient = "AttentionGradient";

/// Of a matrix, the gradient of its normalized rows, and their scale: the gradient of the matrix, and that of the scale
/// as kNormalizationParts rows that are still to be summed.
inline constexpr std::string_view kNormalizationGradient = "NormalizationGradient";
inline constexpr int64_t kNormalizationParts = 16;

struct NormalizationGradientAttributes : NormalizationAttributes {
  void read(AttributeReader& read) {
    NormalizationAttributes::read(read);
    read("is_centered", is_centered);
  }

  bool is_centered = true;
};

/// One direction of an LSTM, or of a GRU that is linear before its reset. Its inputs are the projections of all steps,
/// the state's weights as [hidden, gates * hidden], the initial state, and the initial cell or the GRU's bias of the
/// state. It gives the states of all steps, the last cell, and what its gradient reads.
inline constexpr std::string_view kRecurrentSteps = "RecurrentSteps";
/// Of the gradients of the first two of those, the third, and the weights: the gradients of the projections, the
/// initial state and the initial cell. A GRU has the gradient of the state's products in place of the last.
inline constexpr std::string_view kRecurrentStepsGradient = "RecurrentStepsGradient";

struct RecurrentStepsAttributes {
  void read(AttributeReader& read) {
    read("is_lstm", is_lstm);
    read("is_backward", is_backward);
  }
  int64_t gates() const { return is_lstm ? 4 : 3; }
  /// An LSTM saves its gates, the cell before, and the tanh of that after. A GRU saves two gates, the state's product
  /// for the third, its candidate, and the state before.
  int64_t saved_vectors() const { return gates() + 2; }

  bool is_lstm = false;
  bool is_backward = false;
};

/// Of any tensor, and then MatMulNBits' weights and attributes: those as floats of [N, K]. The first input only keeps
/// the result from being a constant, so that it exists no longer than it is needed.
inline constexpr std::string_view kDequantizeBlocks = "DequantizeBlocks";

/// Of a value, the same after quantization, and the scale of that: the second. Its gradient goes to the first, except
/// where that has saturated.
inline constexpr std::string_view kStraightThrough = "StraightThrough";

/// Overwrites a parameter, given its gradient and the bytes of an array of OptimizerSteps, of which it takes one. A
/// fourth input lists the rows that the gradient is for, if it is 0 in all others. The result means nothing.
inline constexpr std::string_view kUpdate = "Update";

struct UpdateAttributes {
  void read(AttributeReader& read) { read("step", step); }

  int64_t step = 0;
};

void add_training_step_ops(Registry& registry);

}  // namespace ferrule
