#include "core/os/files.h"

#include <atomic>

#include "core/check.h"
#include "core/os/file_support.h"
#include "core/os/paths.h"
#include "core/os/process.h"

namespace ferrule {
namespace {

// Below this size, copying is quicker than setting up and tearing down a mapping.
constexpr uint64_t kSmallestMapping = 256 << 10;
constexpr size_t kChunkBytes = 64 << 10;

}  // namespace

void os::fail_to(std::string_view action, const std::filesystem::path& path, int system_error) {
  // The condition reads the same on every system.
  const std::error_condition condition = std::system_category().default_error_condition(system_error);
  fail_to(action, path, condition);
}

void os::fail_to(std::string_view action, const std::filesystem::path& path, std::error_condition error) {
  fail(ErrorCode::kFile, "cannot {} '{}': {}", action, path_text(path), error.message());
}

std::filesystem::path os::new_name_beside(const std::filesystem::path& target) {
  static std::atomic<int> serial{0};
  return target.parent_path() / format_text(".ferrule-{}-{}.tmp", process_id(), serial++);
}

std::filesystem::path os::link_target(const std::filesystem::path& link) {
  constexpr int kLongestChain = 40;  // As in Linux.
  std::filesystem::path path = link;
  for (int i = 0; i <= kLongestChain; ++i) {
    std::error_code is_no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) return path;
    path = path.parent_path() / next;
  }
  fail_to("write", link, std::errc::too_many_symbolic_link_levels);
}

void InputFile::read(uint64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const size_t count = read_some(offset, target);
    if (count == 0) fail(ErrorCode::kFile, "'{}' became shorter while it was being read", path_text(path_));
    offset += count;
    target = target.subspan(count);
  }
}

std::string InputFile::read_all() const {
  std::string bytes(is_regular_ ? size_ : 0, '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  for (bool more = !is_regular_; more;) {
    const size_t used = bytes.size();
    bytes.resize(used + kChunkBytes);
    const size_t count = read_some(std::nullopt, std::as_writable_bytes(std::span(bytes).subspan(used)));
    bytes.resize(used + count);
    more = count > 0;
  }
  return bytes;
}

FileContents InputFile::contents() const {
  if (is_regular_ && size_ >= kSmallestMapping) {
    if (const std::shared_ptr<const void> mapping = map())
      return {.bytes = {static_cast<const char*>(mapping.get()), size_}, .owner = mapping};
  }
  const auto copy = std::make_shared<std::string>(read_all());
  return {.bytes = *copy, .owner = copy};
}

std::string read_file(const std::filesystem::path& path) { return InputFile(path).read_all(); }

void OutputFile::write(std::string_view bytes) {
  size_ += bytes.size();
  if (pending_.size() + bytes.size() > kChunkBytes) flush();
  if (bytes.size() > kChunkBytes) return write_through(bytes);
  pending_ += bytes;
}

void OutputFile::flush() {
  write_through(pending_);
  pending_.clear();
}

void OutputFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) bytes.remove_prefix(write_some(bytes));
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace ferrule
