// Single values in ONNX's own format, as the .pb files of its test cases hold them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "ferrule/model_info.h"
#include "ferrule/value.h"

namespace ferrule::onnx {

/// The file does not say whether it holds a tensor, a sequence, a map or an optional, so `declared` does.
Value read_value(const std::filesystem::path& path, const ValueSpec& declared);

/// The name that a tensor's file gives it, which may be empty.
std::string read_tensor_name(const std::filesystem::path& path);

void write_tensor(const Tensor& tensor, std::string_view name, const std::filesystem::path& path);

}  // namespace ferrule::onnx
