#pragma once

#include "ferrule/options.h"
#include "graph/graph.h"

namespace ferrule {

/// Makes a sorted graph ready to run, as `infer_shapes` does, and as much better as the level asks.
/// Up to kBasic it adds only standard operators, of no newer an opset than 13.
/// Blocks of several convolutions are fused only `for_cpu`: no other device has kernels for them.
void optimize(Graph& graph, Optimization level, Precision precision = Precision::kFull, bool for_cpu = true);

/// The part of that which leaves ordinary operators.
void simplify(Graph& main, Optimization level);

}  // namespace ferrule
