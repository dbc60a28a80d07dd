// The steps of a GEMM, for the operators that contain one.
#pragma once

#include "cpu/elementwise/lower_expression.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/lower_weights.h"

namespace ferrule::cpu {

/// Matrices that were packed when the model was built, or the layout of those that an earlier step packs at an address.
struct PackedWeights {
  PackedMatrix matrix{};
  Address address{};

  PackedMatrix in(const Frame& frame) const { return matrix.data ? matrix : matrix.at(frame.at(address)); }
  PackedWeights item(int64_t index) const;
};

/// Emits a step that packs each matrix in the last two axes of a view.
PackedWeights emit_packing(Binder& binder, const SimdKernels& simd, const View& matrices);

/// Emits the GEMM of `a`, all of whose axes but the last count rows, and one packed matrix.
void emit_gemm(Binder& binder, const SimdKernels& simd, View a, PackedWeights b, Sums& sums);
/// The same on floats that `emit_packing` has packed. Each run rounds them as far as `accuracy` allows, if that repays.
void emit_rounding_gemm(Binder& binder, const SimdKernels& simd, const View& a, const PackedWeights& floats,
                        Accuracy accuracy, Sums& sums);

}  // namespace ferrule::cpu
