#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"
#include "graph/constant.h"

namespace ferrule::onnx {

/// The bytes of a model or a tensor, and the way to fetch parts of them, or of the files beside them, later on.
class ByteSource {
 public:
  explicit ByteSource(const std::filesystem::path& path);
  /// The caller keeps `bytes` valid for as long as any reader is in use.
  explicit ByteSource(std::string_view bytes) : contents_{bytes, nullptr} {}

  std::string_view bytes() const { return contents_.bytes; }

  /// Reads `part` of `bytes()`. The reader may outlive this object.
  Constant::Reader reader_of(std::string_view part) const;
  /// Reads `size` bytes at `offset` of the file at `location`, which must lie in the model's folder.
  Constant::Reader external_reader(std::string_view location, uint64_t offset, uint64_t size);

 private:
  struct ExternalFile {
    std::filesystem::path path;
    uint64_t size;
  };

  ExternalFile locate(std::string_view location) const;

  std::optional<std::filesystem::path> path_;
  std::shared_ptr<const InputFile> file_;
  FileContents contents_;
  std::map<std::string, ExternalFile, std::less<>> external_files_;
};

}  // namespace ferrule::onnx
