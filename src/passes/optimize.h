#pragma once

#include "ferrule/options.h"
#include "graph/graph.h"

namespace ferrule {

/// Makes a sorted graph ready to run, as `infer_shapes` does, and as much better as the level asks.
/// Up to kBasic it adds only standard operators, of no newer an opset than 13.
void optimize(Graph& graph, Optimization level, Precision precision = Precision::kFull);

/// The part of that which leaves ordinary operators.
void simplify(Graph& main, Optimization level);

}  // namespace ferrule
