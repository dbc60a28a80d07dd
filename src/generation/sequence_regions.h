// Finds the nodes of a decoder that read a recurrent state or the encoder's keys and values, and moves them into
// ForEachSequence nodes. A region ends at the tensors that have one item for each new token.
#pragma once

#include "graph/graph.h"
#include "passes/probe.h"

namespace ferrule {

struct SequenceInput {
  Edge* input;
  Edge* next = nullptr;  ///< What continues it, if it is a recurrent state.
};

/// The recurrent states come first among `inputs`. The probes differ in the past, in the encoder's length and in the
/// number of `tokens`. `value_position` has an edge computed for each sequence, and says where among its values it will
/// be. Throws an Obstacle.
void isolate_sequence_regions(Graph& graph, Edge* tokens, Edge* batch, std::span<const SequenceInput> inputs,
                              std::span<const Probe> probes, FunctionRef<int64_t(Edge*)> value_position);

}  // namespace ferrule
