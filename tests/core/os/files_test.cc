#include "core/os/files.h"

#include <sys/stat.h>

#include <array>
#include <thread>

#include "support/outcomes.h"
#include "support/temporary_folder.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

TEST(Files, SmallAndLargeContentsOutliveTheFile) {
  const TemporaryFolder folder;
  for (const size_t size : {0, 10, 1 << 20}) {
    const std::string bytes(size, 'x');
    const FileContents contents = InputFile(folder.write("file", bytes)).contents();
    fs::remove(folder.path() / "file");
    EXPECT_TRUE(contents.bytes == bytes) << size;
  }
}

TEST(Files, ErrorsNameTheFile) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "absent': No such file", [&] { read_file(folder.path() / "absent"); }));
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "Is a directory", [&] { read_file(folder.path()); }));
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "absent/file'", [&] { write_file(folder.path() / "absent/file", ""); }));
  std::array<std::byte, 4> target{};
  EXPECT_TRUE(
      fails_with(ErrorCode::kFile, "shorter", [&] { InputFile(folder.write("short", "abc")).read(0, target); }));
}

TEST(Files, AnAbandonedWriteLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("file", "old");
  OutputFile(path).write(std::string(1 << 20, 'n'));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, AFileThatIsMappedCanBeReplaced) {
  const TemporaryFolder folder;
  const std::string old(1 << 20, 'o');
  const fs::path path = folder.write("file", old);
  const FileContents contents = InputFile(path).contents();
  write_file(path, "new");
  EXPECT_EQ(read_file(path), "new");
  EXPECT_TRUE(contents.bytes == old);
}

#ifdef _WIN32
TEST(Files, DevicesAreWrittenAndReadInPlace) {
  write_file("NUL", "text");
  EXPECT_EQ(read_file("NUL"), "");
}
#else
TEST(Files, ReplacingKeepsAFilePrivate) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("file", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  write_file(path, "new");
  EXPECT_EQ(read_file(path), "new");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST(Files, ASymbolicLinkStaysAndItsTargetIsWritten) {
  const TemporaryFolder folder;
  const fs::path link = folder.path() / "link";
  fs::create_directory(folder.path() / "store");
  fs::create_symlink("store/second link", link);
  fs::create_symlink("file", folder.path() / "store/second link");
  for (const char* text : {"where there was no file", "in place of the old one"}) {
    write_file(link, text);
    EXPECT_TRUE(fs::is_symlink(link));
    EXPECT_EQ(read_file(folder.path() / "store/file"), text);
  }
  fs::create_symlink("loop", folder.path() / "loop");
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "symbolic links", [&] { write_file(folder.path() / "loop", ""); }));
}

TEST(Files, PipesAreWrittenAndReadInPlace) {
  const TemporaryFolder folder;
  const fs::path pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), S_IRUSR | S_IWUSR), 0);
  const std::string bytes(300'000, 'p');
  const std::jthread writer([&] { write_file(pipe, bytes); });
  EXPECT_TRUE(InputFile(pipe).contents().bytes == bytes);
}
#endif

}  // namespace
}  // namespace ferrule
