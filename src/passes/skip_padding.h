// Runs the layers of an encoder on the real tokens of a padded batch alone.
#pragma once

#include "ferrule/logger.h"
#include "graph/graph.h"
#include "ops/inference.h"

namespace ferrule {

struct PaddedInputs {
  /// Absent unless exactly one input is a mask of [batch, tokens], going by its name.
  static std::optional<PaddedInputs> among(std::span<const ValueSpec> inputs);

  size_t mask = 0;
  /// The other inputs that start with the mask's two axes.
  std::vector<size_t> tokens{};
  /// Those that share only its batch.
  std::vector<size_t> batched{};
  /// The user has asked for it, and so lets the padded rows of the outputs become zeros.
  bool zeroes_outputs = false;
};

/// Returns whether it has added nodes. If the user has asked in vain, the logger is told why.
bool skip_padding(Graph& graph, const PaddedInputs& inputs, Composites composites, const Logger& logger);

}  // namespace ferrule
