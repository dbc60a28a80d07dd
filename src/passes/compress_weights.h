#pragma once

#include "ferrule/builder.h"
#include "graph/graph.h"

namespace ferrule {

/// Stores the large float matrices of a simplified graph in fewer bits, and says whether there were any. Unlike a
/// rewrite, this changes the results. A matrix with values that the form cannot hold stays as it is.
bool compress_weights(Graph& main, WeightCompression compression);

}  // namespace ferrule
