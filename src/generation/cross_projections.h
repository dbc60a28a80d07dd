#pragma once

#include "graph/model.h"

namespace ferrule {

/// Cuts out of a decoder without a past, or a merged one, the model that turns the encoder's states and mask into the
/// `wanted` inputs of the decoder with a past. Throws an Obstacle.
Model cross_projections(const Model& source, std::span<Edge* const> wanted, const Options& options);

}  // namespace ferrule
