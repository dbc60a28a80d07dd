// ONNX files to Models: local functions are inlined, and every operator is brought to the newest opset.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "ferrule/logger.h"
#include "graph/model.h"

namespace ferrule::onnx {

/// Large weights stay in the file, which the model holds open, until their constants are loaded.
Model read_model(const std::filesystem::path& path, const Logger& logger = {});
/// Large weights stay in `bytes`, which must outlive the model's constants.
Model read_model(std::span<const std::byte> bytes, const Logger& logger = {});

/// The nodes of a valid model as its file has them, in subgraphs and functions too, counted by "domain.Name".
std::map<std::string, int> count_operators(const std::filesystem::path& path);

}  // namespace ferrule::onnx
