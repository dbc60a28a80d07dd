// What exporters leave in a folder.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace ferrule {

struct ExportFiles {
  /// Finds the models of a folder, or those that go with a decoder's file, and reads their configuration.
  explicit ExportFiles(const std::filesystem::path& path);

  /// The first length for which LongRoPE uses its long table.
  std::optional<int64_t> long_rope_threshold() const {
    return short_rope_length ? std::optional(std::min<int64_t>(*short_rope_length, INT32_MAX) + 1) : std::nullopt;
  }

  std::filesystem::path folder;
  std::filesystem::path decoder;
  /// These two may be empty.
  std::filesystem::path decoder_with_past;
  std::filesystem::path encoder;

  std::optional<int64_t> max_length;
  std::optional<int64_t> start_token;
  std::vector<int64_t> stop_tokens;
  /// The most tokens for which LongRoPE uses its short table.
  std::optional<int64_t> short_rope_length;
};

}  // namespace ferrule
