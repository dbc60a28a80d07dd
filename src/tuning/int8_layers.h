// Calibrating the GEMMs and convolutions of a graph, and writing them as QuantizeLinear and DequantizeLinear.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "tuning/int8_weights.h"

namespace ferrule::tuning {

/// The nodes of a main graph that read one tensor, and so share its quantization. Names of nodes must be unique.
struct Int8Group {
  std::vector<std::string> nodes;
  int channel_axis;
  ChannelStatistics statistics{};
  Int8Input input{};
  std::vector<Int8Weights> weights{};  ///< For each node, in the shape that it takes. Empty until they are quantized.
};

struct Int8Candidates {
  explicit Int8Candidates(const Graph& graph);

  std::vector<Int8Group> groups;
  std::vector<Edge*> inputs;  ///< The tensor of each group.
};

/// Fills in the rest of each group that has statistics, unless its numbers are not all finite.
void quantize(Graph& graph, std::span<Int8Group> groups);

/// The graph must be the one that the groups were made of, or a clone.
void insert_qdq(Graph& graph, std::span<const Int8Group* const> groups);

}  // namespace ferrule::tuning
