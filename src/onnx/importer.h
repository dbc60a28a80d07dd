#pragma once

#include "graph/model.h"
#include "onnx/byte_source.h"
#include "onnx/messages.h"

namespace ferrule::onnx {

/// Builds the sorted graph of a parsed model. Operators that Ferrule does not know pass through unchanged.
Model import_model(const ModelProto& proto, ByteSource& source);

}  // namespace ferrule::onnx
