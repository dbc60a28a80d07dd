#pragma once

#include "graph/graph.h"

namespace ferrule {

/// The rewrites that leave each node a gradient. The weights that are to be trained are inputs of the graph.
///
/// Activations, normalizations and attention that an exporter has spelled out become single nodes, whose gradients are
/// fused. Quantization of activations lets the gradient through.
void simplify_for_training(Graph& graph);

}  // namespace ferrule
