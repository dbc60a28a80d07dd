#pragma once

#include <filesystem>
#include <optional>

#include "graph/model.h"
#include "onnx/tensor_writer.h"

namespace ferrule::onnx {

struct WriteOptions {
  /// The version of the standard operators. By default 21, or the oldest later one that the graph allows.
  std::optional<int64_t> opset{};
  /// A larger model has its weights in a second file, named as the first plus ".data". Protocol Buffers sets the
  /// default.
  uint64_t largest_file = (uint64_t{1} << 31U) - 1;
};

/// A model as it is, inferred or not, in the newest opset. Reading it back gives the same graph.
std::string encode_model(const Model& model, ExternalData& weights);

/// Writes a model whose types have been inferred, and returns the version of the standard operators that it imports.
/// If that fails, files that were there before are left as they were.
int64_t write_model(const Model& model, const std::filesystem::path& path, const WriteOptions& options = {});

}  // namespace ferrule::onnx
