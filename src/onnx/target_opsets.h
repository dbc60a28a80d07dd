#pragma once

#include <optional>

#include "graph/model.h"
#include "onnx/messages.h"

namespace ferrule::onnx {

/// From this version on, operators have only gained types and attributes, so a Graph can be written as it is.
inline constexpr int64_t kOldestTargetOpset = 21;

/// The operator sets that a file of the model imports. Without a `requested` version of the standard one, it is the
/// oldest that the graph allows, since other tools refuse the newest. Throws if the requested one is too old.
Opsets target_opsets(const Model& model, std::optional<int64_t> requested);

/// The version of the file format that goes with a version of the standard operators.
int64_t ir_version_for(int64_t opset);

}  // namespace ferrule::onnx
