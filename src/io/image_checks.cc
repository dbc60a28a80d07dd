#include "io/image_checks.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <bitset>
#include <cstdlib>

#include "core/integer_math.h"
#include "io/little_endian.h"

namespace ferrule {
namespace {

// stb makes up the pixels that are missing from the formats without compression.
void check_pnm(std::string_view file) {
  constexpr std::string_view kGap = R"((?:\s|#[^\r\n]*[\r\n])+)";
  static const RE2& header = *new RE2(fmt::format(R"(P.{0}(\d+){0}(\d+){0}255\s)", kGap), RE2::Latin1);
  re2::StringPiece pixels(file.data(), file.size());
  int width = 0;
  int height = 0;
  check(RE2::Consume(&pixels, header, &width, &height), "the header is not that of an 8-bit PNM file");
  LittleEndianReader(file, file.size() - pixels.size()).take(uint64_t{file[1] == '6' ? 3U : 1U} * width * height);
}

void check_bmp(std::string_view file) {
  constexpr uint64_t kOldestHeaderBytes = 12;
  LittleEndianReader header(file, 10);
  LittleEndianReader pixels(file, header.number(4));
  const size_t field_bytes = header.number(4) == kOldestHeaderBytes ? 2 : 4;
  const auto width = static_cast<int64_t>(header.number(field_bytes));
  const int64_t height = static_cast<int32_t>(header.number(field_bytes));  // Negative if the top row comes first.
  header.take(2);
  const int64_t row_bytes = ceil_div(width * static_cast<int64_t>(header.number(2)), 32) * 4;
  pixels.take(checked_multiply(row_bytes, std::abs(height)));
}

// stb allocates the length that a chunk claims before it looks for that many bytes.
void check_png(std::string_view file) {
  constexpr size_t kMarkBytes = 8;
  constexpr size_t kChecksumBytes = 4;
  for (LittleEndianReader chunks(file, kMarkBytes);;) {
    const uint64_t length = number_in(chunks.take(4), std::endian::big);
    if (chunks.take(4) == "IEND") return;
    chunks.take(length + kChecksumBytes);
  }
}

// Follows the Huffman tables that a JPEG defines. A table's byte holds its class, DC or AC, and then its number.
class HuffmanTables {
 public:
  // Before version 2.28, which Debian 12 lacks, stb writes past a table that lists too many codes.
  void define(LittleEndianReader segment) {
    constexpr int kCodeLengths = 16;
    while (!segment.rest().empty()) {
      defined_.set(segment.number(1));
      uint64_t codes = 0;
      for (int length = 0; length < kCodeLengths; ++length) codes += segment.number(1);
      check(codes <= 256, "a Huffman table has {} codes", codes);
      segment.take(codes);
    }
  }

  // Frames of Motion JPEG leave their tables out, and stb would answer with a grey picture.
  void require_for(LittleEndianReader scan) const {
    constexpr uint64_t kAcClass = 0x10;
    const std::string_view components = scan.take(2 * scan.number(1));
    const uint64_t first_coefficient = scan.number(1);
    const bool needs_ac = scan.number(1) > 0;
    const bool is_refinement = scan.number(1) >> 4U != 0;
    const bool needs_dc = first_coefficient == 0 && !is_refinement;
    for (size_t i = 1; i < components.size(); i += 2) {
      const uint64_t tables = static_cast<uint8_t>(components[i]);
      check((!needs_dc || defined_[tables >> 4U]) && (!needs_ac || defined_[kAcClass | (tables & 0xFU)]),
            "it uses a Huffman table that it does not define");
    }
  }

 private:
  std::bitset<256> defined_;
};

void check_jpeg(std::string_view file) {
  constexpr uint8_t kHuffmanTables = 0xC4;
  constexpr uint8_t kFirstRestart = 0xD0;
  constexpr uint8_t kEndOfImage = 0xD9;
  constexpr uint8_t kStartOfScan = 0xDA;
  HuffmanTables tables;
  bool has_scan = false;
  for (size_t at = 0;; at = file.find('\xFF', at + 1)) {
    LittleEndianReader reader(file, at);
    const uint64_t marker = reader.number(2) >> 8U;
    if (marker == kEndOfImage) break;
    // Escapes, padding, restarts and the start of the image have no segment.
    if (marker == 0 || marker == 0xFF || (marker >= kFirstRestart && marker < kEndOfImage)) continue;
    const uint64_t length = number_in(reader.take(2), std::endian::big);  // It counts its own two bytes.
    const LittleEndianReader segment(reader.take(length - 2));
    if (marker == kHuffmanTables) tables.define(segment);
    if (marker == kStartOfScan) tables.require_for(segment);
    has_scan |= marker == kStartOfScan;
    at += length + 1;
  }
  check(has_scan, "it has no pixels");
}

}  // namespace

void require_sound_image(std::string_view file) {
  if (file.starts_with("P5") || file.starts_with("P6")) check_pnm(file);
  if (file.starts_with("BM")) check_bmp(file);
  if (file.starts_with("\x89PNG")) check_png(file);
  if (file.starts_with('\xFF')) check_jpeg(file);
}

}  // namespace ferrule
