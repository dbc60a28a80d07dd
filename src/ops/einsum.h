#pragma once

#include "graph/graph.h"

namespace ferrule {

struct ArrayLayout {
  Shape shape;
  Strides strides;
};

/// An Einsum of two operands, as one product of two batches of matrices.
struct EinsumProduct {
  struct Factor {
    ArrayLayout arranged;  ///< Reads the operand so that, in row-major order, it gives the elements of `matrices`.
    Shape matrices;        ///< [batch, rows, columns]
  };

  Factor a;
  Factor b;
  Strides output_strides;  ///< Read the output from the product, which is row-major.
};

EinsumProduct einsum_as_product(const Operation& einsum, const ArrayLayout& a, const ArrayLayout& b);

}  // namespace ferrule
