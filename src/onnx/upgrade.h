#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace ferrule::onnx {

/// Rewrites a node of version `opset` of its domain in the newest operators, with the same results. Nothing may use its
/// outputs yet. Returns the edges that stand for them.
///
/// No type or rank is known at this point, so a rewrite that needs one computes it, and leaves the rest to folding.
std::vector<Edge*> upgrade(Graph& graph, Node& node, int64_t opset);

}  // namespace ferrule::onnx
