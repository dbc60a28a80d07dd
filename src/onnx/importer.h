#pragma once

#include "ferrule/custom_operator.h"
#include "ferrule/logger.h"
#include "graph/model.h"
#include "onnx/byte_source.h"
#include "onnx/messages.h"

namespace ferrule::onnx {

/// Says whether an initializer is to be loaded.
using WeightFilter = std::function<bool(std::string_view name, const Shape& shape)>;

struct ImportOptions {
  WeightFilter filter{};
  /// A local function with the name of one of these is not inlined.
  std::span<const CustomOperator> operators{};
  Limits limits{};
  /// As in Options.
  const TensorsByName* initializers = nullptr;
  const TensorsByName* external_files = nullptr;
};

/// Builds the sorted graph of a parsed model. Operators that Ferrule does not know pass through unchanged.
Model import_model(const ModelProto& proto, ByteSource& source, const ImportOptions& options,
                   const Logger& logger = {});

}  // namespace ferrule::onnx
