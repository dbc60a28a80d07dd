#pragma once

#include "graph/graph.h"

namespace ferrule {

/// Throws an Obstacle unless each row of each output depends only on that row of the batched inputs: not on the other
/// rows, on its place among them, or on their number. The graph must have been through `infer_shapes`.
void require_independent_rows(const Graph& graph, const std::vector<bool>& is_batched);

}  // namespace ferrule
