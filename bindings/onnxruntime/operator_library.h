#pragma once

#include <filesystem>
#include <vector>

#include "ferrule/custom_operator.h"
#include "ferrule/logger.h"

namespace ferrule::ort {

/// The operators that a library for ONNX Runtime registers. It stays loaded for as long as the process lives.
std::vector<CustomOperator> load_operator_library(const std::filesystem::path& path, const Logger& logger);

}  // namespace ferrule::ort
