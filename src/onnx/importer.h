#pragma once

#include "graph/model.h"
#include "onnx/byte_source.h"
#include "onnx/messages.h"

namespace ferrule::onnx {

/// Says whether an initializer is to be loaded.
using WeightFilter = std::function<bool(std::string_view name, const Shape& shape)>;

/// Builds the sorted graph of a parsed model. Operators that Ferrule does not know pass through unchanged.
/// `filter` may be null.
Model import_model(const ModelProto& proto, ByteSource& source, const WeightFilter& filter);

}  // namespace ferrule::onnx
