// The parts of attention, for the rewrites that look at it.
#pragma once

#include "passes/rule.h"

namespace ferrule {

/// The nodes from the GEMM of queries and keys to the GEMM with the values. Empty if `scores` starts none.
std::vector<Node*> attention_from(Node& scores, NearMisses* misses = nullptr);

/// Whether a node is a Gather that repeats each head of a tensor of rank 4 equally often.
bool repeats_heads(const Node* node);

/// What a Shape node gives for a tensor whose whole shape is `shape`.
Edge* part_of_shape(const GraphBuilder& build, const Node& reader, Edge* shape);

}  // namespace ferrule
