#pragma once

#include "cpu/lowering.h"
#include "ops/contrib/block_quantized.h"

namespace ferrule::cpu {

/// Packs matrices that lie one after another, and returns the first. Absent unless the arrays are constants, and of a
/// form that the kernels read. `zeros` may be null.
std::optional<PackedMatrix> pack_block_quantized(const Lowering& lowering, const BlockQuantizedMatrix& matrix,
                                                 const Edge* quants, const Edge* scales, const Edge* zeros);

}  // namespace ferrule::cpu
