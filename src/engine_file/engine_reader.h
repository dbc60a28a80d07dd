#pragma once

#include "compiler/engine_internals.h"
#include "engine_file/engine_format.h"
#include "onnx/reader.h"

namespace ferrule {

/// What an ONNX file or an engine file holds.
struct ModelFile {
  /// The options, with an engine file's own settings in place of the defaults.
  Options completed(Options options) const;

  Model model;
  std::string_view onnx_bytes{};  ///< Within the source.
  /// These two are an engine file's alone.
  std::optional<engine_file::Description> description{};
  std::optional<WeightCache> cache{};
};

inline bool is_engine_file(std::string_view start) { return start.starts_with(engine_file::kMagic); }

onnx::ImportOptions import_options_of(const Options& options, const onnx::WeightFilter& filter = nullptr);

/// Reads either kind. An engine file is checked for damage, and is made to lend its bytes if it is mapped.
ModelFile read_model_file(onnx::ByteSource& source, const Options& options = {},
                          const onnx::WeightFilter& filter = nullptr);

/// Call inside a catch block: throws the error again as one of reading the engine file that `description` names.
[[noreturn]] void rethrow_as_bad_engine_file(std::string_view description);

}  // namespace ferrule
