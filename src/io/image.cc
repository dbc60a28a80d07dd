#include "io/image.h"

#include <re2/re2.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "core/integer_math.h"
#include "core/limits.h"
#include "io/little_endian.h"

// The implementation is private to this file, so that it cannot clash with a copy in the host program.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_FAILURE_USERMSG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_ONLY_BMP
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_PNM
#define STBI_ASSERT(condition) static_cast<void>(0)
// For an empty chunk of a PNG file, stb copies no bytes to a null pointer. With memcpy that is undefined.
#define memcpy(to, from, size) ((size) == 0 ? nullptr : std::memcpy(to, from, size))
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>
#undef memcpy

namespace ferrule {
namespace {

// stb makes up the pixels that are missing from the formats without compression.
void require_all_pixels(std::string_view file) {
  if (file.starts_with("P5") || file.starts_with("P6")) {
    static const RE2& header = *new RE2(R"(P.(?:\s|#.*)+(\d+)(?:\s|#.*)+(\d+)(?:\s|#.*)+255\s)", RE2::Latin1);
    re2::StringPiece pixels(file.data(), file.size());
    int width = 0;
    int height = 0;
    check(RE2::Consume(&pixels, header, &width, &height), "the header is not that of an 8-bit PNM file");
    LittleEndianReader(file, file.size() - pixels.size()).take(uint64_t{file[1] == '6' ? 3U : 1U} * width * height);
  } else if (file.starts_with("BM")) {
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
}

// Before version 2.28, which Debian 12 lacks, stb writes past a JPEG's Huffman table if that lists too many codes.
void require_sound_huffman_tables(std::string_view file) {
  constexpr uint8_t kHuffmanTables = 0xC4;
  constexpr uint8_t kEndOfImage = 0xD9;
  constexpr size_t kLengths = 16;
  const auto byte = [&](size_t i) -> size_t { return i < file.size() ? static_cast<uint8_t>(file[i]) : 0; };
  if (!file.starts_with('\xFF')) return;
  for (size_t at = 0; at < file.size() && byte(at + 1) != kEndOfImage; at = file.find('\xFF', at + 1)) {
    const size_t marker = byte(at + 1);
    // Escapes, padding, restarts and the start of the image have no segment.
    if (marker == 0 || marker == 0xFF || (marker >= 0xD0 && marker < kEndOfImage)) continue;
    const size_t end = at + 2 + (byte(at + 2) << 8U | byte(at + 3));
    for (size_t table = at + 4; marker == kHuffmanTables && table < end;) {
      size_t codes = 0;
      for (size_t length = 1; length <= kLengths; ++length) codes += byte(table + length);
      check(codes <= 256, "a Huffman table has {} codes", codes);
      table += 1 + kLengths + codes;
    }
    at = end - 1;
  }
}

Tensor decode(std::string_view file, int channels, const Limits& limits) {
  check(file.size() <= INT_MAX, "a file of {} bytes is too large", file.size());
  require_all_pixels(file);
  require_sound_huffman_tables(file);
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  const auto* const bytes = reinterpret_cast<const uint8_t*>(file.data());
  const auto size = static_cast<int>(file.size());
  if (stbi_info_from_memory(bytes, size, &width, &height, &stored_channels) != 0)
    require_within(limits, DataType::kUInt8,
                   Shape{std::abs(int64_t{height}), width, std::max(channels, stored_channels)});
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(bytes, size, &width, &height, &stored_channels, channels), stbi_image_free);
  check(pixels != nullptr, "{}", stbi_failure_reason() ? stbi_failure_reason() : "the file is damaged");
  check(width > 0 && height > 0, "it has no pixels");
  return Tensor::borrow({height, width, channels == 0 ? stored_channels : channels}, pixels.get()).clone();
}

}  // namespace

Tensor decode_image(std::span<const std::byte> bytes, int channels, const Limits& limits) {
  check(channels >= 0 && channels <= 4, "an image cannot have {} channels", channels);
  try {
    return decode({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, channels, limits);
  } catch (...) {
    rethrow_with_context("cannot decode the image as PNG, JPEG, BMP or PNM");
  }
}

}  // namespace ferrule
