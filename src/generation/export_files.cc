#include "generation/export_files.h"

#include "core/check.h"
#include "core/os/paths.h"
#include "generation/configuration.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path decoder_in(const fs::path& folder) {
  constexpr std::array kNames{"decoder_model_merged.onnx", "model.onnx", "decoder_model.onnx"};
  for (const fs::path& place : {folder, folder / "onnx"}) {
    for (const char* name : kNames) {
      if (is_file(place / name)) return place / name;
    }
  }
  fail(ErrorCode::kFile, "the folder '{}' has none of {}; name the decoder's file instead", path_text(folder),
       join(kNames, ", "));
}

// "decoder_model_merged_q4.onnx" goes with "encoder_model_q4.onnx", or else with "encoder_model.onnx".
fs::path companion(const fs::path& decoder, const std::string& stem) {
  const std::string name = path_text(decoder.filename());
  for (const std::string_view own : {"decoder_model_merged", "decoder_model"}) {
    if (!name.starts_with(own)) continue;
    for (const std::string& candidate : {stem + name.substr(own.size()), stem + ".onnx"}) {
      if (fs::path path = decoder.parent_path() / path_named(candidate); is_file(path)) return path;
    }
    break;
  }
  return {};
}

}  // namespace

ExportFiles::ExportFiles(const fs::path& path) {
  std::error_code ignored;
  decoder = fs::is_directory(path, ignored) ? decoder_in(path) : path;
  if (!path_text(decoder.filename()).starts_with("decoder_model_merged"))
    decoder_with_past = companion(decoder, "decoder_with_past_model");
  encoder = companion(decoder, "encoder_model");
  folder = fs::absolute(decoder, ignored).parent_path();
  Configuration configuration;
  for (const char* file : {"genai_config.json", "generation_config.json", "config.json"})
    configuration.add(folder, file, {"", "model", "text_config", "decoder"});
  max_length = configuration.first_of(
      {"context_length", "max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"});
  start_token = configuration.first_of({"decoder_start_token_id"});
  stop_tokens = configuration.integers("eos_token_id");
  short_rope_length = configuration.first_of({"original_max_position_embeddings"});
}

}  // namespace ferrule
