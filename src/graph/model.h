#pragma once

#include <vector>

#include "ferrule/model_info.h"
#include "graph/graph.h"
#include "graph/matmul_precisions.h"

namespace ferrule {

/// A graph, and the face that it shows to users. The names here hold, whatever becomes of the edges.
struct Model {
  Graph graph;  ///< Its inputs are `inputs` and then `overridable_initializers`. Its outputs are `outputs`.
  std::vector<ValueSpec> inputs;
  std::vector<ValueSpec> overridable_initializers;
  std::vector<ConstantPtr> defaults;  ///< One for each overridable initializer.
  std::vector<ValueSpec> outputs;
  ModelMetadata metadata;
  MatmulPrecisions precisions{};  ///< An engine file's own setting.

  /// A copy that shares only the constants.
  Model clone() const {
    return {graph.clone(), inputs, overridable_initializers, defaults, outputs, metadata, precisions};
  }
};

}  // namespace ferrule
