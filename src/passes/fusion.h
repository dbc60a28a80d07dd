#pragma once

#include <span>

#include "graph/graph.h"

namespace ferrule {

/// Replaces nodes by one operator of ops/fused, which carries them as its body. They must be in order, and nothing
/// else may read their results, other than the last one's. They stay in the graph, unused.
void fuse(Graph& graph, std::string_view op_type, std::span<Node* const> members);

}  // namespace ferrule
