#pragma once

#include <optional>

#include "core/strided.h"
#include "graph/graph.h"

namespace ferrule {

struct ArrayLayout {
  Shape shape;
  Strides strides;
};

/// An Einsum of two operands, as one GEMM of two batches of matrices.
struct EinsumGemm {
  struct Factor {
    ArrayLayout arranged;  ///< Reads the operand so that, in row-major order, it gives the elements of `matrices`.
    Shape matrices;        ///< [batch, rows, columns]
  };

  Factor a;
  Factor b;
  Strides output_strides;  ///< Read the output from the GEMM, which is row-major.
};

EinsumGemm einsum_as_gemm(const Operation& einsum, const ArrayLayout& a, const ArrayLayout& b);

/// An Einsum of two operands that share the axes that are summed over, and no others. That is a GEMM with one
/// matrix.
struct EinsumProjection {
  Axes x_order;        ///< Puts the summed axes of `x` last.
  Axes weights_order;  ///< Puts those of the weights first.
  size_t summed_axes = 0;
  Axes output_order;  ///< Gives the output from the other axes of `x`, followed by those of the weights.
};

/// `weights_input` says which operand the weights are. Empty if they may be broadcast along a summed axis.
std::optional<EinsumProjection> einsum_as_projection(const Operation& einsum, const Dims& x, const Shape& weights,
                                                     size_t weights_input);

/// An equation with a letter for each axis, those of an ellipsis too.
struct SpelledEinsum {
  std::vector<std::string> inputs;
  std::string output;
  std::string spare_labels;  ///< The letters that it does not use.
};

/// The equation must fit operands of these ranks.
SpelledEinsum spell_out_einsum(const Attributes& attributes, std::span<const int64_t> ranks);

/// An Einsum of three operands or more, as one of two of them, and one of that result and the others.
struct EinsumSplit {
  size_t first;
  size_t second;
  std::string pair_equation;
  std::string rest_equation;
};

/// Chooses the pair that is cheapest to contract. Absent unless the ranks of all operands are known.
std::optional<EinsumSplit> split_einsum(const Node& einsum);

}  // namespace ferrule
