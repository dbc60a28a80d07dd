#include "core/os/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/check.h"
#include "core/os/mapping.h"

namespace ferrule {
namespace {

// Below this size, copying is quicker than setting up and tearing down a mapping.
constexpr uint64_t kSmallestMapping = 256 << 10;
constexpr size_t kChunkBytes = 64 << 10;
constexpr const char* kDescriptors = "/proc/self/fd";

[[noreturn]] void fail_to(std::string_view action, const std::filesystem::path& path, int error = errno) {
  fail(ErrorCode::kFile, "cannot {} '{}': {}", action, path.string(), std::generic_category().message(error));
}

template <class SystemCall>
auto retrying(SystemCall call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Calls `create`, a system call, with new hidden names until one is free.
template <class SystemCall>
std::filesystem::path create_beside(const std::filesystem::path& target, SystemCall create) {
  static std::atomic<int> serial{0};
  while (true) {
    std::filesystem::path name = target.parent_path() / format_text(".ferrule-{}-{}.tmp", getpid(), serial++);
    if (create(name.c_str()) >= 0) return name;
    if (errno != EEXIST) fail_to("write", target);
  }
}

// Where a chain of symbolic links ends, whether or not there is a file yet.
std::filesystem::path link_target(const std::filesystem::path& link) {
  constexpr int kLongestChain = 40;  // As in Linux.
  std::filesystem::path path = link;
  for (int i = 0; i <= kLongestChain; ++i) {
    std::error_code is_no_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) return path;
    path = path.parent_path() / next;
  }
  fail_to("write", link, ELOOP);
}

struct Unmap {
  size_t size;

  void operator()(void* start) const { munmap(start, size); }
};

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(retrying([&] { return open(path_.c_str(), O_RDONLY | O_CLOEXEC); })) {
  if (descriptor_ < 0) fail_to("open", path_);
  struct stat status{};
  int error = fstat(descriptor_, &status) == 0 ? 0 : errno;
  if (S_ISDIR(status.st_mode)) error = EISDIR;
  if (error != 0) {
    close(descriptor_);
    fail_to("open", path_, error);
  }
  is_regular_ = S_ISREG(status.st_mode);
  size_ = static_cast<uint64_t>(status.st_size);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(uint64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count =
        retrying([&] { return pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset)); });
    if (count < 0) fail_to("read", path_);
    if (count == 0) fail(ErrorCode::kFile, "'{}' became shorter while it was being read", path_.string());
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
    const ssize_t count = retrying([&] { return ::read(descriptor_, bytes.data() + used, kChunkBytes); });
    if (count < 0) fail_to("read", path_);
    bytes.resize(used + count);
    more = count > 0;
  }
  return bytes;
}

FileContents InputFile::contents() const {
  if (is_regular_ && size_ >= kSmallestMapping) {
    if (void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0); mapping != MAP_FAILED) {
      return {.bytes = {static_cast<const char*>(mapping), size_},
              .owner = std::shared_ptr<void>(mapping, Unmap{size_})};
    }
  }
  const auto copy = std::make_shared<std::string>(read_all());
  return {.bytes = *copy, .owner = copy};
}

void drop_resident_pages(const FileContents& contents) {
  if (const Unmap* const mapping = std::get_deleter<Unmap>(contents.owner))
    madvise(const_cast<void*>(contents.owner.get()), mapping->size, MADV_DONTNEED);
}

std::string read_file(const std::filesystem::path& path) { return InputFile(path).read_all(); }

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  const bool replaces = !exists || S_ISREG(status.st_mode);
  const mode_t mode = exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE;
  if (replaces) path_ = link_target(path_);
  if (!replaces) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (access(kDescriptors, F_OK) == 0) {
    // A file without a name vanishes if the process is killed. Not every file system has those.
    descriptor_ = open((path_.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  }
  if (replaces && descriptor_ < 0) {
    temporary_ = create_beside(path_, [&](const char* name) {
      return descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    });
  }
  if (descriptor_ < 0) fail_to("write", path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  size_ += bytes.size();
  if (pending_.size() + bytes.size() > kChunkBytes) flush();
  if (bytes.size() > kChunkBytes) return write_through(bytes);
  pending_ += bytes;
}

void OutputFile::commit() {
  flush();
  if (struct stat status{}; fstat(descriptor_, &status) == 0 && !S_ISREG(status.st_mode)) return;
  if (fsync(descriptor_) != 0) fail_to("write", path_);
  if (temporary_.empty()) {
    const std::string unnamed = format_text("{}/{}", kDescriptors, descriptor_);
    temporary_ = create_beside(
        path_, [&](const char* name) { return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW); });
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_to("write", path_);
  temporary_.clear();
}

void OutputFile::flush() {
  write_through(pending_);
  pending_.clear();
}

void OutputFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = retrying([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) fail_to("write", path_);
    bytes.remove_prefix(count);
  }
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace ferrule
