#pragma once

#include "core/strided.h"
#include "passes/skip_padding.h"

namespace ferrule {

/// Throws an Obstacle unless tokens that are added at the end of a sequence, with zeros in the mask, leave its results
/// as they are. Returns, for each output, the axes that they lengthen.
std::vector<Axes> require_harmless_padding(const Graph& graph, const PaddedInputs& inputs);

}  // namespace ferrule
