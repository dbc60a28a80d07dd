#pragma once

#include "graph/graph.h"

namespace ferrule {

/// Adds a node that stands for a weight which was not loaded. It has the weight's type and shape, and fails if it runs.
Edge* add_missing_weight(Graph& graph, const std::string& name, const Constant& weight);

}  // namespace ferrule
