#pragma once

#include <iosfwd>

#include "onnx/reader.h"

namespace ferrule::onnx {

/// Reads a model to the end of a stream, of which `start` has been read already. Each large weight goes straight into
/// memory of its own, which is freed with its constant.
Model read_model(std::istream& stream, std::string_view start, const Logger& logger, const ImportOptions& options);

}  // namespace ferrule::onnx
