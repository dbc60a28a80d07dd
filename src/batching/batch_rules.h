// What a model's graph allows a Batcher to do.
#pragma once

#include <optional>
#include <vector>

#include "core/strided.h"
#include "ferrule/options.h"
#include "graph/model.h"
#include "passes/skip_padding.h"

namespace ferrule {

struct PaddingRules {
  PaddedInputs inputs;
  /// For each output, the axes that have an item for each token.
  std::vector<Axes> token_axes;
};

struct BatchRules {
  /// Absent if rows may depend on each other. At the verbose level the logger is told of what is in the way.
  static std::optional<BatchRules> of(Model model, const Options& options);

  /// For each input, whether its first axis is the batch. Requests that are joined must agree on the others.
  std::vector<bool> is_batched;
  std::optional<PaddingRules> padding{};
};

}  // namespace ferrule
