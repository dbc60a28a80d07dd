#include "core/os/files.h"

#include <algorithm>
#include <utility>

#include "core/os/file_support.h"
#include "core/os/mapping.h"
#include "core/os/windows/api.h"

namespace ferrule {
namespace {

using os::fail_to;
using os::last_error;

HANDLE handle_of(FileHandle file) { return reinterpret_cast<HANDLE>(file); }

DWORD transfer_size(size_t bytes) { return static_cast<DWORD>(std::min(bytes, size_t{1} << 30)); }

// As on other systems, a file that is open can still be renamed and removed.
FileHandle open_file(const std::filesystem::path& path, DWORD access, DWORD disposition) {
  constexpr DWORD kSharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  return reinterpret_cast<FileHandle>(
      CreateFileW(path.c_str(), access, kSharing, nullptr, disposition, FILE_ATTRIBUTE_NORMAL, nullptr));
}

// Windows says only that access is denied.
[[noreturn]] void fail_to_open(std::string_view action, const std::filesystem::path& path) {
  const int error = last_error();
  if (std::error_code ignored; is_directory(path, ignored)) fail_to(action, path, std::errc::is_a_directory);
  fail_to(action, path, error);
}

// Such as NUL, CON or a named pipe.
bool is_device(const std::filesystem::path& path) {
  std::error_code ignored;
  return absolute(path, ignored).native().starts_with(LR"(\\.\)");
}

// A file that is mapped, as an engine file in use is, cannot be overwritten. But it can be moved aside.
void replace_file(const std::filesystem::path& target, const std::filesystem::path& source) {
  if (MoveFileExW(source.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING)) return;
  const int error = last_error();
  const std::filesystem::path old = os::new_name_beside(target);
  const bool is_protected =
      (GetFileAttributesW(target.c_str()) & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY)) != 0;
  if (is_protected || !MoveFileExW(target.c_str(), old.c_str(), 0)) fail_to("write", target, error);
  if (!MoveFileExW(source.c_str(), target.c_str(), 0)) {
    MoveFileExW(old.c_str(), target.c_str(), 0);
    fail_to("write", target, error);
  }
  DeleteFileW(old.c_str());
}

struct Unmap {
  size_t size;

  void operator()(void* start) const { UnmapViewOfFile(start); }
};

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open_file(path_, GENERIC_READ, OPEN_EXISTING)) {
  if (descriptor_ == -1) fail_to_open("open", path_);
  LARGE_INTEGER size{};
  is_regular_ = GetFileType(handle_of(descriptor_)) == FILE_TYPE_DISK && GetFileSizeEx(handle_of(descriptor_), &size);
  size_ = static_cast<uint64_t>(size.QuadPart);
}

InputFile::~InputFile() { CloseHandle(handle_of(descriptor_)); }

size_t InputFile::read_some(std::optional<uint64_t> offset, std::span<std::byte> target) const {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset.value_or(0));
  position.OffsetHigh = static_cast<DWORD>(offset.value_or(0) >> 32);
  DWORD count = 0;
  if (ReadFile(handle_of(descriptor_), target.data(), transfer_size(target.size()), &count,
               offset ? &position : nullptr))
    return count;
  const int error = last_error();
  if (error != ERROR_HANDLE_EOF && error != ERROR_BROKEN_PIPE) fail_to("read", path_, error);
  return 0;
}

std::shared_ptr<const void> InputFile::map() const {
  const HANDLE section = CreateFileMappingW(handle_of(descriptor_), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (section == nullptr) return nullptr;
  void* const view = MapViewOfFile(section, FILE_MAP_READ, 0, 0, size_);
  CloseHandle(section);
  return view ? std::shared_ptr<void>(view, Unmap{size_}) : nullptr;
}

// Unlocking pages that are not locked takes them out of the working set.
void drop_resident_pages(const FileContents& contents) {
  if (const Unmap* const mapping = std::get_deleter<Unmap>(contents.owner))
    VirtualUnlock(const_cast<void*>(contents.owner.get()), mapping->size);
}

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  if (std::error_code ignored; is_device(path_) || is_directory(path_, ignored)) {
    descriptor_ = open_file(path_, GENERIC_WRITE, OPEN_EXISTING);
  } else {
    path_ = os::link_target(path_);
    do {
      temporary_ = os::new_name_beside(path_);
      descriptor_ = open_file(temporary_, GENERIC_WRITE, CREATE_NEW);
    } while (descriptor_ == -1 && last_error() == ERROR_FILE_EXISTS);
  }
  if (descriptor_ == -1) fail_to_open("write", path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ != -1) CloseHandle(handle_of(descriptor_));
  if (!temporary_.empty()) DeleteFileW(temporary_.c_str());
}

void OutputFile::commit() {
  flush();
  if (temporary_.empty()) return;
  if (!FlushFileBuffers(handle_of(descriptor_)) || !CloseHandle(handle_of(std::exchange(descriptor_, -1))))
    fail_to("write", path_, last_error());
  replace_file(path_, temporary_);
  temporary_.clear();
}

size_t OutputFile::write_some(std::string_view bytes) {
  DWORD count = 0;
  if (!WriteFile(handle_of(descriptor_), bytes.data(), transfer_size(bytes.size()), &count, nullptr))
    fail_to("write", path_, last_error());
  return count;
}

}  // namespace ferrule
