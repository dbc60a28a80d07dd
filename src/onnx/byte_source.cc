#include "onnx/byte_source.h"

#include <algorithm>
#include <cstring>

#include "core/os/mapping.h"
#include "io/mistaken_files.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

std::shared_ptr<const InputFile> open_model(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored))
    fail(ErrorCode::kFile, "cannot open '{}': {}", path.string(), explain_mistaken_folder(path));
  return std::make_shared<InputFile>(path);
}

[[noreturn]] void refuse_short_file(std::string_view location, const fs::path& path, uint64_t offset, uint64_t size) {
  const InputFile file(path);
  try {
    if (file.size() <= kTellingBytes) refuse_lfs_pointer(file.read_all());
  } catch (...) {
    rethrow_with_context(format_text("its data file '{}'", location));
  }
  fail(ErrorCode::kInvalidModel,
       "it needs {} bytes at offset {} of '{}', which has only {}; download or copy that file again", size, offset,
       location, file.size());
}

}  // namespace

ByteSource::ByteSource(const fs::path& path) : path_(path), file_(open_model(path)), contents_(file_->contents()) {}

void ByteSource::finish_parsing() const {
  if (is_file()) drop_resident_pages(contents_);
}

Extent Extent::of(const FileContents& contents) {
  const auto reader = [contents](size_t offset, std::span<std::byte> target) {
    if (!target.empty()) std::memcpy(target.data(), contents.bytes.data() + offset, target.size());
  };
  return {reader, contents};
}

Extent ByteSource::extent_of(std::string_view part) const {
  Extent extent = Extent::of({part, contents_.owner});
  // Going through the mapping would leave every weight resident, on top of its packed copy.
  if (is_file() && part.size() > Constant::kSmallBytes) {
    extent.reader = [file = file_, start = part.data() - bytes().data()](size_t offset, std::span<std::byte> target) {
      file->read(start + offset, target);
    };
  }
  if (!lends_) extent.lent = {};
  return extent;
}

Extent ByteSource::external(std::string_view location, uint64_t offset, uint64_t size) {
  if (std::optional<Extent> found = resolver_ ? resolver_(location, offset, size) : std::nullopt)
    return *std::move(found);
  auto known = external_files_.find(location);
  if (known == external_files_.end()) known = external_files_.emplace(location, locate(location)).first;
  const ExternalFile& file = known->second;
  if (offset > file.size || size > file.size - offset) refuse_short_file(location, file.path, offset, size);
  // A model may have a file for each weight, and so more files than a process may hold open.
  const auto reader = [path = file.path, start = offset](size_t position, std::span<std::byte> target) {
    InputFile(path).read(start + position, target);
  };
  if (!file.contents.owner) return {reader};
  return {reader, {file.contents.bytes.substr(offset, size), file.contents.owner}};
}

ByteSource::ExternalFile ByteSource::locate(std::string_view location) const {
  if (!path_) {
    fail(ErrorCode::kFile, "its data is in the file '{}'; load the model by its path, so that the file can be found",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && relative.is_relative() && *relative.begin() != "..",
          "its data must be in the model's folder, but is said to be in '{}'", location);

  std::error_code error;
  const fs::path folder = fs::absolute(*path_, error).parent_path();
  const fs::path path = fs::canonical(folder / relative, error);
  const uint64_t size = error ? 0 : fs::file_size(path, error);
  if (error) {
    fail(ErrorCode::kFile, "cannot open its data file '{}': {}; download or copy it along with the model",
         (folder / relative).string(), error.message());
  }
  // Download caches link both the model and its data into one store, so the model's real folder counts too.
  require(is_within(path, fs::canonical(folder, error)) || is_within(path, fs::canonical(*path_, error).parent_path()),
          "its data file '{}' is a link that leads out of the model's folder; put the file itself there", location);
  if (!lends_) return {path, size};
  const FileContents contents = InputFile(path).contents();
  return {path, contents.bytes.size(), contents};
}

}  // namespace ferrule::onnx
