#include "onnx/byte_source.h"

#include <algorithm>
#include <cstring>

#include "core/os/mapping.h"
#include "core/os/paths.h"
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
    fail(ErrorCode::kFile, "cannot open '{}': {}", path_text(path), explain_mistaken_folder(path));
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

Extent part_of(const Tensor& file, std::string_view location, uint64_t offset, uint64_t size) {
  const auto bytes = std::make_shared<Tensor>(file.to(Device()).contiguous());
  check(file.type() != DataType::kString && offset <= file.byte_size() && size <= file.byte_size() - offset,
        "it needs {} bytes at offset {} of '{}', but the options give {}{} for that file", size, offset, location,
        file.type(), file.shape());
  return {Extent::of({{static_cast<const char*>(bytes->data()) + offset, size}, bytes}).reader};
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
  const fs::path name = path_named(location).lexically_normal();
  for (const auto& [given_name, bytes] : files_in_memory_) {
    if (path_named(given_name).lexically_normal() == name) return part_of(bytes, location, offset, size);
  }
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
  const fs::path relative = path_named(location).lexically_normal();
  require(!relative.empty() && !relative.has_root_path() && *relative.begin() != "..",
          "its data must be in the model's folder, but is said to be in '{}'", location);

  std::error_code error;
  const fs::path folder = fs::absolute(*path_, error).parent_path();
  const fs::path path = fs::canonical(folder / relative, error);
  const uint64_t size = error ? 0 : fs::file_size(path, error);
  if (error) {
    fail(ErrorCode::kFile, "cannot open its data file '{}': {}; download or copy it along with the model",
         path_text(folder / relative), error.message());
  }
  // Download caches link both the model and its data into one store, so the model's real folder counts too.
  require(is_within(path, fs::canonical(folder, error)) || is_within(path, fs::canonical(*path_, error).parent_path()),
          "its data file '{}' is a link that leads out of the model's folder; put the file itself there", location);
  if (!lends_) return {path, size};
  const FileContents contents = InputFile(path).contents();
  return {path, contents.bytes.size(), contents};
}

}  // namespace ferrule::onnx
