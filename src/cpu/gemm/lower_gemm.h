// The steps of a matrix product, for the operators that contain one.
#pragma once

#include "cpu/elementwise/lower_expression.h"
#include "cpu/gemm/lower_weights.h"

namespace ferrule::cpu {

/// Weights that were packed when the model was built, or floats that an earlier step packs.
struct PackedWeights {
  Weights fixed{};
  Address address{};

  Weights in(const Frame& frame) const { return fixed ? fixed : frame.at(address); }
};

/// Emits a step that packs each matrix in the last two axes of a view.
View emit_packing(Binder& binder, const SimdKernels& simd, const View& matrices);

/// Emits the product of `a`, all of whose axes but the last count rows, and one packed matrix of `cols` columns.
void emit_gemm(Binder& binder, const SimdKernels& simd, View a, PackedWeights b, int64_t cols, Sums& sums);

}  // namespace ferrule::cpu
