// The engine file's layout, as docs/engines.md specifies it. Every later release must read what this one writes.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/weight_store.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "graph/matmul_precisions.h"

namespace ferrule::engine_file {

inline constexpr std::string_view kMagic{
    "\x89"
    "FERRULE",
    8};
inline constexpr uint64_t kNewestVersion = 2;
inline constexpr uint64_t kChunkBytes = 256 << 10;
inline constexpr uint64_t kChecksumBytes = 8;
/// What the model calls the file of its external data.
inline constexpr std::string_view kWeightsLocation = "weights";

struct Section {
  uint64_t offset = 0;
  uint64_t size = 0;

  uint64_t end() const { return offset + size; }
  std::string_view in(std::string_view file) const { return file.substr(offset, size); }
};

struct Header {
  static constexpr uint64_t kBytes = 104;

  /// Checks that the sections follow one another, and that the last ends the file. `bytes` need be no more than the
  /// header.
  static Header parse(std::string_view bytes);
  /// Lays the sections out for these sizes.
  static Header for_sizes(uint64_t description, uint64_t model, uint64_t weights, uint64_t cache);
  std::string encode() const;

  uint64_t file_size() const { return checksums.end(); }
  uint64_t chunks() const { return (checksums.offset + kChunkBytes - 1) / kChunkBytes; }

  uint64_t version = 1;
  Section description;
  Section model;
  Section weights;
  Section cache;
  Section checksums;
};

struct Description {
  struct CacheEntry {
    cpu::PackedTable::Key key;
    Section place;  ///< Within the cache.
  };

  static Description parse(std::string_view bytes);
  std::string encode() const;
  /// The oldest version of the format that holds it. A reader of version 1 would pass over the settings that it lacks.
  uint64_t version() const { return precisions == MatmulPrecisions() ? 1 : 2; }

  Optimization optimization = Optimization::kAll;
  Precision precision = Precision::kFull;
  std::optional<size_t> workspace_limit{};
  /// What writing the model again has changed: its producer, its graph's name and its versions.
  ModelMetadata origin{};
  std::string cache_tag{};
  std::vector<CacheEntry> cache_entries{};
  MatmulPrecisions precisions{};
};

}  // namespace ferrule::engine_file
