// Reading and writing files. Every failure is an Error with the code kFile that names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ferrule {

/// A descriptor, or on Windows a handle. It is -1 where there is none.
#ifdef _WIN32
using FileHandle = intptr_t;
#else
using FileHandle = int;
#endif

/// The bytes of a whole file.
struct FileContents {
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` valid.
};

/// A file that is open for reading.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// False for pipes and devices, which have no size and can be read only once, from start to end.
  bool is_regular() const { return is_regular_; }
  uint64_t size() const { return size_; }

  /// Fills `target` from a regular file. Many threads may call this at once.
  void read(uint64_t offset, std::span<std::byte> target) const;
  std::string read_all() const;
  /// Maps a large regular file, so that the parts which nobody looks at are never read. Any other is read whole.
  FileContents contents() const;

 private:
  /// Without an offset, it reads on from the last call. Returns 0 at the end.
  size_t read_some(std::optional<uint64_t> offset, std::span<std::byte> target) const;
  /// Null if the system refuses.
  std::shared_ptr<const void> map() const;

  std::filesystem::path path_;
  FileHandle descriptor_;
  uint64_t size_ = 0;
  bool is_regular_ = false;
};

std::string read_file(const std::filesystem::path& path);

/// Where bytes are written, one after another.
class ByteSink {
 public:
  virtual ~ByteSink() = default;

  virtual void write(std::string_view bytes) = 0;
  /// The bytes written so far.
  virtual uint64_t size() const = 0;
  void pad_to(uint64_t offset) { write(std::string(offset - size(), '\0')); }
};

class StringSink final : public ByteSink {
 public:
  void write(std::string_view bytes) override { text += bytes; }
  uint64_t size() const override { return text.size(); }

  std::string text;
};

/// A file that appears whole or not at all. It is written beside its target, which `commit` then replaces.
/// A target that cannot be replaced, such as a pipe or a terminal, is written to directly. A symbolic link stays, and
/// the file that it leads to is replaced.
class OutputFile final : public ByteSink {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  /// Discards what was written, unless it was committed.
  ~OutputFile() override;

  void write(std::string_view bytes) override;
  uint64_t size() const override { return size_; }
  void commit();

 private:
  void flush();
  void write_through(std::string_view bytes);
  size_t write_some(std::string_view bytes);

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::string pending_;
  uint64_t size_ = 0;
  FileHandle descriptor_ = -1;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace ferrule
