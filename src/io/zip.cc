#include "io/zip.h"

#include <zlib.h>

#include "io/encoding.h"
#include "io/inflate.h"
#include "io/little_endian.h"

namespace ferrule {
namespace {

constexpr std::string_view kMemberMark = "PK\x03\x04";
constexpr std::string_view kEntryMark = "PK\x01\x02";
constexpr std::string_view kEndMark = "PK\x05\x06";
constexpr std::string_view kEnd64LocatorMark = "PK\x06\x07";
constexpr size_t kEnd64LocatorBytes = 20;
// Stands in a 32-bit field whose value is in the 64-bit extension.
constexpr uint64_t kOverflow = 0xFFFFFFFF;
constexpr uint64_t kExtension64 = 1;
constexpr uint64_t kNameIsUtf8 = 1U << 11U;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;

uint64_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// The output grows as data arrives, so a size that the archive merely claims allocates nothing.
std::string inflated(std::string_view input, uint64_t size) {
  std::string output;
  inflate_stream(input, DeflateWrapper::kNone, [&](std::string_view piece) {
    check(piece.size() <= size - output.size(), "the compressed data is damaged or cut short");
    output += piece;
  });
  return output;
}

LittleEndianReader find_directory(std::string_view archive) {
  const size_t end = archive.rfind(kEndMark);
  check(end != std::string_view::npos, "the file is not a zip archive, or is cut short");
  if (end >= kEnd64LocatorBytes && archive.substr(end - kEnd64LocatorBytes).starts_with(kEnd64LocatorMark)) {
    LittleEndianReader end64(archive, LittleEndianReader(archive, end - kEnd64LocatorBytes + 8).number(8));
    end64.take(48);
    return LittleEndianReader(archive, end64.number(8));
  }
  return LittleEndianReader(archive, LittleEndianReader(archive, end + 16).number(4));
}

ZipMember read_member(LittleEndianReader& entry, std::string_view archive) {
  entry.take(10);  // The mark, versions and flags.
  const uint64_t method = entry.number(2);
  entry.take(4);  // The time and date.
  const uint64_t checksum = entry.number(4);
  uint64_t packed_size = entry.number(4);
  uint64_t size = entry.number(4);
  const uint64_t name_size = entry.number(2);
  const uint64_t extensions_size = entry.number(2);
  const uint64_t comment_size = entry.number(2);
  entry.take(8);  // The disk and attributes.
  uint64_t offset = entry.number(4);
  const std::string_view name = entry.take(name_size);
  for (LittleEndianReader extensions(entry.take(extensions_size)); !extensions.rest().empty();) {
    const uint64_t kind = extensions.number(2);
    LittleEndianReader extension(extensions.take(extensions.number(2)));
    for (uint64_t* field : {&size, &packed_size, &offset}) {
      if (kind == kExtension64 && *field == kOverflow) *field = extension.number(8);
    }
  }
  entry.take(comment_size);

  LittleEndianReader member(archive, offset);
  member.take(26);  // What the directory has already said.
  const uint64_t local_name_size = member.number(2);
  member.take(local_name_size + member.number(2));
  check(method == kStored || method == kDeflated, "'{}' is compressed by method {}, not by deflate", name, method);
  const std::string_view packed = member.take(packed_size);
  std::string bytes = method == kStored ? std::string(packed) : inflated(packed, size);
  check(checksum_of(bytes) == checksum, "'{}' is damaged: its checksum is wrong", name);
  return {std::string(name), std::move(bytes)};
}

}  // namespace

std::vector<ZipMember> parse_zip(std::string_view archive) {
  std::vector<ZipMember> members;
  LittleEndianReader directory = find_directory(archive);
  while (directory.rest().starts_with(kEntryMark)) members.push_back(read_member(directory, archive));
  check(directory.rest().starts_with("PK\x05") || directory.rest().starts_with("PK\x06"), "its directory is damaged");
  return members;
}

std::string format_zip(const std::vector<ZipMember>& members) {
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  const std::string version = little_endian(20, 2);
  const std::string first_of_1980 = little_endian(0x00210000, 4);
  std::string archive;
  std::string directory;
  for (const auto& [name, bytes] : members) {
    check(name.size() <= UINT16_MAX, "a name of {} bytes is too long for a zip archive", name.size());
    const std::string flags = little_endian(is_utf8(name) ? kNameIsUtf8 : 0, 2);
    const std::string size = little_endian(bytes.size(), 4);
    const std::string common = version + flags + little_endian(kStored, 2) + first_of_1980 +
                               little_endian(checksum_of(bytes), 4) + size + size + little_endian(name.size(), 2) +
                               zeros(2);
    directory += std::string(kEntryMark) + version + common + zeros(10) + little_endian(archive.size(), 4) + name;
    archive.append(kMemberMark).append(common).append(name).append(bytes);
  }
  if (archive.size() >= kOverflow || members.size() >= UINT16_MAX) {
    fail(ErrorCode::kUnsupported, "the archive would be too large; write the arrays to files of their own");
  }
  const std::string count = little_endian(members.size(), 2);
  const std::string place = little_endian(directory.size(), 4) + little_endian(archive.size(), 4);
  archive.append(directory).append(kEndMark).append(zeros(4) + count + count + place + zeros(2));
  return archive;
}

}  // namespace ferrule
