#pragma once

#include "ferrule/options.h"
#include "graph/graph.h"
#include "passes/skip_padding.h"

namespace ferrule {

enum class Target : uint8_t {
  kCpu,
  /// Blocks of convolutions are not fused, and attention is the only operator with an expansion that stays whole.
  kAccelerator,
  /// For an ONNX file. Attention is decomposed too. Up to kBasic, only standard operators are added.
  kPortable,
  /// For a file that is to be compiled later, up to kBasic. The operators of attention stay as the model has them.
  kStored,
};

/// Makes a sorted graph ready to run, as `infer_shapes` does, and as much better as the level asks.
/// At the verbose level, the logger is told of each rewrite that nearly applied, and why it did not.
void optimize(Graph& graph, Optimization level, Precision precision = Precision::kFull, Target target = Target::kCpu,
              const Logger& logger = {}, const std::optional<PaddedInputs>& padded = std::nullopt);

/// The part of that which fuses nothing.
void simplify(Graph& main, Optimization level, Target target = Target::kCpu);

}  // namespace ferrule
