// ONNX files to Models: local functions are inlined, and every operator is brought to the newest opset.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "ferrule/logger.h"
#include "onnx/importer.h"

namespace ferrule::onnx {

/// Large weights stay where they are until their constants are loaded. A file is held open for that.
Model read_model(ByteSource& source, const Logger& logger = {}, const ImportOptions& options = {});
Model read_model(const std::filesystem::path& path, const Logger& logger = {});
/// `bytes` must outlive the model's constants.
Model read_model(std::span<const std::byte> bytes, const Logger& logger = {});

/// Throws, and says what they are, if a file's first bytes are those of a format that people hand over by mistake.
void refuse_other_formats(std::string_view bytes);
/// Call inside a catch block: throws the error again as one of reading what `description` names.
[[noreturn]] void rethrow_as_unreadable(std::string_view description);

/// The names of the main graph's initializers, in a valid model's bytes. Once it is read they are like other constants.
std::set<std::string, std::less<>> initializer_names(std::string_view bytes);

/// The nodes of a valid model as its bytes have them, in subgraphs and functions too, counted by "domain.Name".
std::map<std::string, int> count_operators(std::string_view bytes);

}  // namespace ferrule::onnx
