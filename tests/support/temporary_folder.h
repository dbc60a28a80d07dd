#pragma once

#include <filesystem>
#include <random>
#include <string>
#include <string_view>

#include "core/check.h"
#include "core/os/files.h"
#include "core/os/paths.h"

namespace ferrule {

/// A new, empty folder that is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    // Its name is not ASCII, so that every test of files is one of Unicode paths too.
    do {
      path_ = std::filesystem::temp_directory_path() /
              path_named(format_text("ferrule-tést-測-{}", std::random_device()()));
    } while (!std::filesystem::create_directory(path_));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  /// Writes a file, and the folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    write_file(path_ / name, bytes);
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace ferrule
