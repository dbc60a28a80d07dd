// Probes of a graph for a request alone and in company, and comparisons of what they know.
#pragma once

#include <array>

#include "core/strided.h"
#include "passes/probe.h"

namespace ferrule {

/// Sizes for the other dynamic axes. A graph of images may refuse the small ones.
inline constexpr std::array<int64_t, 3> kExampleSizes{7, 64, 224};

/// The graph's inputs, with `rows` for each dynamic first axis and `size` for any other.
std::vector<Probe::Input> example_inputs(const Graph& graph, int64_t rows, int64_t size);

/// Whether the result's shape is all that the node takes from this input.
bool only_names_sizes(const Node& node, size_t input);

/// Whether the elements of `whole` that start at its first, and have the shape of `part`, are those of `part`.
bool starts_with(const Tensor& whole, const Tensor& part);

}  // namespace ferrule
