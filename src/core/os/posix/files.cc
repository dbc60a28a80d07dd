#include "core/os/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/format.h"
#include "core/os/file_support.h"
#include "core/os/mapping.h"

namespace ferrule {
namespace {

using os::fail_to;

constexpr const char* kDescriptors = "/proc/self/fd";
// macOS refuses a transfer of 2 GB.
constexpr size_t kLongestTransfer = size_t{1} << 30;

template <class SystemCall>
auto retrying(SystemCall call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Calls `create`, a system call, with new hidden names until one is free.
template <class SystemCall>
std::filesystem::path create_beside(const std::filesystem::path& target, SystemCall create) {
  while (true) {
    std::filesystem::path name = os::new_name_beside(target);
    if (create(name.c_str()) >= 0) return name;
    if (errno != EEXIST) fail_to("write", target, errno);
  }
}

// A file without a name vanishes if the process is killed. Not every system or file system has those.
int create_unnamed([[maybe_unused]] const std::filesystem::path& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  if (access(kDescriptors, F_OK) == 0) return open((folder / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
#endif
  return -1;
}

struct Unmap {
  size_t size;

  void operator()(void* start) const { munmap(start, size); }
};

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(retrying([&] { return open(path_.c_str(), O_RDONLY | O_CLOEXEC); })) {
  if (descriptor_ < 0) fail_to("open", path_, errno);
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

size_t InputFile::read_some(std::optional<uint64_t> offset, std::span<std::byte> target) const {
  const size_t size = std::min(target.size(), kLongestTransfer);
  const ssize_t count = retrying([&] {
    return offset ? pread(descriptor_, target.data(), size, static_cast<off_t>(*offset))
                  : ::read(descriptor_, target.data(), size);
  });
  if (count < 0) fail_to("read", path_, errno);
  return count;
}

std::shared_ptr<const void> InputFile::map() const {
  void* const mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  return mapping == MAP_FAILED ? nullptr : std::shared_ptr<void>(mapping, Unmap{size_});
}

void drop_resident_pages(const FileContents& contents) {
  if (const Unmap* const mapping = std::get_deleter<Unmap>(contents.owner))
    madvise(const_cast<void*>(contents.owner.get()), mapping->size, MADV_DONTNEED);
}

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  const bool replaces = !exists || S_ISREG(status.st_mode);
  const mode_t mode = exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE;
  if (replaces) path_ = os::link_target(path_);
  descriptor_ = replaces ? create_unnamed(path_.parent_path(), mode) : open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  if (replaces && descriptor_ < 0) {
    temporary_ = create_beside(path_, [&](const char* name) {
      return descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    });
  }
  if (descriptor_ < 0) fail_to("write", path_, errno);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::commit() {
  flush();
  if (struct stat status{}; fstat(descriptor_, &status) == 0 && !S_ISREG(status.st_mode)) return;
  if (fsync(descriptor_) != 0) fail_to("write", path_, errno);
  if (temporary_.empty()) {
    const std::string unnamed = format_text("{}/{}", kDescriptors, descriptor_);
    temporary_ = create_beside(
        path_, [&](const char* name) { return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW); });
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_, errno);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_to("write", path_, errno);
  temporary_.clear();
}

size_t OutputFile::write_some(std::string_view bytes) {
  const ssize_t count =
      retrying([&] { return ::write(descriptor_, bytes.data(), std::min(bytes.size(), kLongestTransfer)); });
  if (count < 0) fail_to("write", path_, errno);
  return count;
}

}  // namespace ferrule
