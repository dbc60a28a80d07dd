// A GroupedMatMul whose weights are block-quantized, as those of a MatMulNBits that has the columns of all the groups.
#pragma once

#include "graph/builder.h"
#include "ops/contrib/block_quantized.h"

namespace ferrule {

/// The first four inputs are those of the GroupedMatMul, with the quantized values as its weights.
enum GroupedBlockQuantizedInput : uint8_t { kGroupScales = 4, kGroupZeros };

bool is_grouped_block_quantized_gemm(const Operation& operation);

struct GroupedBlockQuantizedWeights {
  BlockQuantizedMatrix matrix;  ///< Of one group.
  Edge* quants;                 ///< [groups, columns, bytes]
  Edge* scales;
  Edge* zeros;  ///< Packed. It may be null.
};

/// The rows, the scales and the bias are float.
Edge* build_grouped_block_quantized_gemm(const GraphBuilder& build, Edge* rows,
                                         const GroupedBlockQuantizedWeights& weights, Edge* groups, Edge* bias);

void add_grouped_block_quantized_op(Registry& registry);

}  // namespace ferrule
