#include "io/zip.h"

#include <unzip.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/check.h"
#include "io/encoding.h"

namespace ferrule {
namespace {

constexpr size_t kPieceBytes = 32 << 10;

// A file in memory, as minizip reads and writes one.
struct MemoryFile {
  zlib_filefunc64_def functions() {
    zlib_filefunc64_def calls{};
    calls.opaque = this;
    calls.zopen64_file = [](void* self, const void*, int) { return self; };
    calls.zclose_file = calls.zerror_file = [](void*, void*) { return 0; };
    calls.ztell64_file = [](void* self, void*) -> ZPOS64_T { return of(self).position; };
    calls.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
      MemoryFile& file = of(self);
      if (origin != ZLIB_FILEFUNC_SEEK_SET)
        offset += origin == ZLIB_FILEFUNC_SEEK_CUR ? file.position : file.bytes.size();
      if (offset > file.bytes.size()) return -1;
      file.position = offset;
      return 0;
    };
    calls.zread_file = [](void* self, void*, void* target, uLong size) -> uLong {
      const size_t count = of(self).bytes.copy(static_cast<char*>(target), size, of(self).position);
      of(self).position += count;
      return count;
    };
    calls.zwrite_file = [](void* self, void*, const void* source, uLong size) -> uLong {
      MemoryFile& file = of(self);
      // An exception may not pass through the library, so this never allocates.
      if (file.position + size > file.written.capacity()) return 0;
      file.bytes = file.written.replace(file.position, size, static_cast<const char*>(source), size);
      file.position += size;
      return size;
    };
    return calls;
  }
  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }

  std::string_view bytes{};
  std::string written{};
  size_t position = 0;
};

ZipMember read_member(unzFile archive) {
  unz_file_info64 info{};
  const auto describe = [&](std::string& name) {
    return unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK;
  };
  ZipMember member;
  check(describe(member.name), "its directory is damaged");
  member.name.resize(info.size_filename);
  check(describe(member.name), "its directory is damaged");
  check(info.compression_method == 0 || info.compression_method == Z_DEFLATED,
        "'{}' is compressed by method {}, not by deflate", member.name, info.compression_method);
  check(unzOpenCurrentFile(archive) == UNZ_OK, "'{}' is damaged or cut short", member.name);
  // The bytes grow as data arrives, so a size that the archive merely claims allocates nothing.
  std::array<char, kPieceBytes> piece;
  for (int count = 0; (count = unzReadCurrentFile(archive, piece.data(), piece.size())) > 0;)
    member.bytes.append(piece.data(), count);
  check(member.bytes.size() == info.uncompressed_size, "'{}' is damaged or cut short", member.name);
  check(unzCloseCurrentFile(archive) == UNZ_OK, "'{}' is damaged: its checksum is wrong", member.name);
  return member;
}

bool write_member(zipFile archive, const ZipMember& member) {
  constexpr uLong kNameIsUtf8 = 1U << 11U;
  zip_fileinfo info{};
  info.dosDate = 0x00210000;  // The first day of 1980, so that equal arrays make equal files.
  bool is_fine = zipOpenNewFileInZip4_64(archive, member.name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                                         /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0,
                                         is_utf8(member.name) ? kNameIsUtf8 : 0,
                                         /*zip64=*/member.bytes.size() >= UINT32_MAX) == ZIP_OK;
  for (size_t done = 0; is_fine && done < member.bytes.size(); done += kPieceBytes) {
    is_fine =
        zipWriteInFileInZip(archive, &member.bytes[done], std::min(kPieceBytes, member.bytes.size() - done)) == ZIP_OK;
  }
  return is_fine && zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

std::vector<ZipMember> parse_zip(std::string_view archive) {
  // An archive without members is only its closing record, which minizip takes for no archive at all.
  if (archive.starts_with("PK\x05\x06")) return {};
  MemoryFile file{archive};
  zlib_filefunc64_def functions = file.functions();
  const std::unique_ptr<void, decltype(&unzClose)> reader(unzOpen2_64(nullptr, &functions), unzClose);
  check(reader != nullptr, "the file is not a zip archive, or is cut short");
  std::vector<ZipMember> members;
  for (int status = unzGoToFirstFile(reader.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(reader.get())) {
    check(status == UNZ_OK, "its directory is damaged");
    members.push_back(read_member(reader.get()));
  }
  return members;
}

std::string format_zip(const std::vector<ZipMember>& members) {
  constexpr size_t kMostRecordBytes = 256;  // Of a member's headers, without its name, and of the archive's end.
  size_t most_bytes = kMostRecordBytes;
  for (const auto& [name, bytes] : members) {
    check(name.size() <= UINT16_MAX, "a name of {} bytes is too long for a zip archive", name.size());
    check(name.find('\0') == std::string::npos, "the name '{}' holds a null character, which a zip archive cannot",
          name);
    most_bytes += kMostRecordBytes + 2 * name.size() + bytes.size();
  }
  MemoryFile file;
  file.written.reserve(most_bytes);
  zlib_filefunc64_def functions = file.functions();
  zipFile archive = zipOpen2_64(nullptr, APPEND_STATUS_CREATE, nullptr, &functions);
  const bool is_written =
      archive && std::ranges::all_of(members, [&](const ZipMember& member) { return write_member(archive, member); });
  if (zipClose(archive, nullptr) != ZIP_OK || !is_written) throw std::bad_alloc();
  return std::move(file.written);
}

}  // namespace ferrule
