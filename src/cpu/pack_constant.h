// Packing a constant when a model is built. Weights that were 16-bit floats stay so, as do large ones under mixed
// precision.
#pragma once

#include "cpu/lowering.h"

namespace ferrule::cpu {

/// Packs a constant that is a run of matrices, each [depth][cols] or, if `transposed`, [cols][depth].
Weights pack_constant(const Lowering& lowering, const Constant& constant, int64_t depth, int64_t cols, bool transposed);

/// A constant as the `count` floats that `pack` writes, which are then narrowed if `may_narrow`.
Weights pack_constant(const Lowering& lowering, const Constant& constant, const std::string& form, int64_t count,
                      bool may_narrow, FunctionRef<void(float*)> pack);

}  // namespace ferrule::cpu
