// The steps of a matrix product, for the operators that contain one.
#pragma once

#include "cpu/expression.h"

namespace ferrule::cpu {

/// Floats that were packed when the model was built, or that an earlier step packs.
struct PackedWeights {
  const float* fixed = nullptr;
  Address address{};

  const float* in(const Frame& frame) const { return fixed ? fixed : frame.at(address); }
};

/// Packs a constant that is a run of matrices, each [depth][cols] or, if `transposed`, [cols][depth].
const float* pack_constant(const Lowering& lowering, const Constant& constant, int64_t depth, int64_t cols,
                           bool transposed);

/// Emits a step that packs each matrix in the last two axes of a view.
View emit_packing(Binder& binder, const SimdKernels& simd, const View& matrices);

/// Emits the product of `a`, all of whose axes but the last count rows, and one packed matrix of `cols` columns.
void emit_product(Binder& binder, const SimdKernels& simd, View a, PackedWeights b, int64_t cols, Sums& sums);

}  // namespace ferrule::cpu
