// Packing a constant when a model is built. Weights that were 16-bit floats stay so, as do large ones under mixed
// precision.
#pragma once

#include "cpu/gemm/gemm_kernel.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {

/// A run of matrices, each [depth][cols] or, if `transposed`, [cols][depth].
struct StoredMatrices {
  int64_t depth;
  int64_t cols;
  bool transposed = false;
  /// For the filters of convolutions: each line is [channels][taps], and is packed as [taps][channels].
  int64_t taps = 1;
};

/// The layout in which `pack_constant` keeps each matrix: that of the cheapest kernel which is accurate enough for
/// them.
PackedMatrix constant_layout(const Lowering& lowering, const Constant& constant, StoredMatrices stored);

/// Packs a constant a few lines at a time, so that no more of it is ever held as floats. Returns its first matrix.
PackedMatrix pack_constant(const Lowering& lowering, const Constant& constant, StoredMatrices stored);

}  // namespace ferrule::cpu
