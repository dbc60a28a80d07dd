#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/os/files.h"
#include "core/os/paths.h"
#include "graph/constant.h"

namespace ferrule::onnx {

using TensorsByName = std::map<std::string, Tensor, std::less<>>;

/// A run of bytes that can be fetched later on, even after its source is gone.
struct Extent {
  /// Bytes in memory, which are lent if `contents` has an owner.
  static Extent of(const FileContents& contents);

  Constant::Reader reader;
  FileContents lent{};  ///< Has an owner if the bytes may be used where they lie.
};

/// The bytes of a model or a tensor, and the way to fetch parts of them, or of the files beside them, later on.
class ByteSource {
 public:
  /// Finds external data that is not in a file. Absent if `location` is not its own.
  using Resolver = std::function<std::optional<Extent>(std::string_view location, uint64_t offset, uint64_t size)>;

  explicit ByteSource(const std::filesystem::path& path);
  /// Without an owner, the caller keeps the bytes valid for as long as any reader is in use.
  explicit ByteSource(FileContents contents, Resolver resolver = nullptr)
      : contents_(std::move(contents)), resolver_(std::move(resolver)) {}
  explicit ByteSource(std::string_view bytes) : contents_{bytes, nullptr} {}

  std::string_view bytes() const { return contents_.bytes; }
  /// How messages name it.
  std::string description() const { return path_ ? "'" + path_text(*path_) + "'" : "the buffer"; }
  bool is_file() const { return file_ && file_->is_regular(); }
  /// From now on, extents are lent where they can be. What borrows them depends on the files.
  void lend() { lends_ = true; }

  /// These stand in for the external data files of their names.
  void use_files_in_memory(TensorsByName files) { files_in_memory_ = std::move(files); }

  /// Call once the bytes have been parsed, so that what was touched of a file does not stay in memory.
  void finish_parsing() const;
  /// Lets go of the bytes, and so of a file's mapping. The extents that have been handed out stay valid.
  void release_bytes() { contents_ = {}; }

  /// `part` of `bytes()`.
  Extent extent_of(std::string_view part) const;
  /// `size` bytes at `offset` of the file at `location`, which must lie in the model's folder.
  Extent external(std::string_view location, uint64_t offset, uint64_t size);

 private:
  struct ExternalFile {
    std::filesystem::path path;
    uint64_t size;
    FileContents contents{};  ///< Only for lending.
  };

  ExternalFile locate(std::string_view location) const;

  std::optional<std::filesystem::path> path_;
  std::shared_ptr<const InputFile> file_;
  FileContents contents_;
  Resolver resolver_;
  bool lends_ = false;
  TensorsByName files_in_memory_;
  std::map<std::string, ExternalFile, std::less<>> external_files_;
};

}  // namespace ferrule::onnx
