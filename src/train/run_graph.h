// Runs a graph as eager operations, so that it has a history. Control flow is followed as it goes.
#pragma once

#include <map>

#include "train/tape.h"

namespace ferrule::train {

/// The graph has been through `infer_shapes`. Floats are sent to the device.
std::vector<Value> run_graph(const Graph& graph, std::vector<Value> inputs, Device device);

/// Counts, by their types, the nodes that have no gradient and that follow the inputs which are marked.
std::map<std::string, int> nodes_without_gradient(const Graph& graph, const std::vector<bool>& trained_inputs);

}  // namespace ferrule::train
