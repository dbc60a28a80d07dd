#include "generation/export_files.h"

#include <nlohmann/json.hpp>

#include "core/check.h"
#include "core/files.h"
#include "io/json.h"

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
  fail(ErrorCode::kFile, "the folder '{}' has none of {}; name the decoder's file instead", folder.string(),
       join(kNames, ", "));
}

// "decoder_model_merged_q4.onnx" goes with "encoder_model_q4.onnx", or else with "encoder_model.onnx".
fs::path companion(const fs::path& decoder, const std::string& stem) {
  const std::string name = decoder.filename().string();
  for (const std::string_view own : {"decoder_model_merged", "decoder_model"}) {
    if (!name.starts_with(own)) continue;
    for (const std::string& candidate : {stem + name.substr(own.size()), stem + ".onnx"}) {
      if (is_file(decoder.parent_path() / candidate)) return decoder.parent_path() / candidate;
    }
    break;
  }
  return {};
}

/// The settings of a model, from the most specific file to the least.
class Configuration {
 public:
  explicit Configuration(const fs::path& folder) {
    for (const char* name : {"genai_config.json", "generation_config.json", "config.json"}) {
      const fs::path path =
          !is_file(folder / name) && folder.filename() == "onnx" ? folder.parent_path() / name : folder / name;
      if (is_file(path)) add(path);
    }
  }

  /// A setting that is one whole number or a list of them. Empty if it is absent or null.
  std::vector<int64_t> numbers(const char* key) const {
    for (const auto& [path, section] : sections_) {
      if (!section.contains(key) || section[key].is_null()) continue;
      std::vector<int64_t> values;
      for (const Json& item : section[key].is_array() ? section[key] : Json::array({section[key]})) {
        check(item.is_number_integer(), "'{}' in '{}' must be a whole number, but is {}", key, path.string(),
              format_json(item));
        values.push_back(item.get<int64_t>());
      }
      return values;
    }
    return {};
  }

  std::optional<int64_t> first_of(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      if (const std::vector<int64_t> values = numbers(key); !values.empty() && values[0] >= 0) return values[0];
    }
    return std::nullopt;
  }

 private:
  void add(const fs::path& path) {
    try {
      const Json whole = parse_json(read_file(path));
      check(whole.is_object(), "it is not a JSON object");
      sections_.emplace_back(path, whole);
      for (const char* part : {"model", "text_config", "decoder"}) {
        if (whole.contains(part) && whole[part].is_object()) sections_.emplace_back(path, whole[part]);
      }
    } catch (...) {
      rethrow_with_context(format_text("'{}'", path.string()));
    }
  }

  std::vector<std::pair<fs::path, Json>> sections_;
};

}  // namespace

ExportFiles::ExportFiles(const fs::path& path) {
  std::error_code ignored;
  decoder = fs::is_directory(path, ignored) ? decoder_in(path) : path;
  if (!decoder.filename().string().starts_with("decoder_model_merged"))
    decoder_with_past = companion(decoder, "decoder_with_past_model");
  encoder = companion(decoder, "encoder_model");
  const Configuration configuration(fs::absolute(decoder, ignored).parent_path());
  max_length = configuration.first_of(
      {"context_length", "max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"});
  start_token = configuration.first_of({"decoder_start_token_id"});
  stop_tokens = configuration.numbers("eos_token_id");
}

}  // namespace ferrule
