// BMP and PNM, through stb_image.
#include <re2/re2.h>

#include <climits>
#include <cstdlib>
#include <memory>

#include "core/integer_math.h"
#include "core/limits.h"
#include "io/image_formats.h"
#include "io/little_endian.h"

// The implementation is private to this file, so that it cannot clash with a copy in the host program.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_FAILURE_USERMSG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_ONLY_BMP
#define STBI_ONLY_PNM
#define STBI_ASSERT(condition) static_cast<void>(0)
// stb reads tables that a damaged file never filled.
#define STBI_MALLOC(size) std::calloc(1, size)
#define STBI_REALLOC std::realloc
#define STBI_FREE std::free
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stb_image.h>

namespace ferrule {
namespace {

// stb makes up the pixels that a file lacks.
void check_pnm(std::string_view file) {
  constexpr std::string_view kGap = R"((?:\s|#[^\r\n]*[\r\n])+)";
  static const RE2& header = *new RE2(format_text(R"(P.{0}(\d+){0}(\d+){0}255\s)", kGap), RE2::Latin1);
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

}  // namespace

Tensor decode_bitmap(std::string_view file, const Limits& limits) {
  check(file.size() <= INT_MAX, "a file of {} bytes is too large", file.size());
  file.starts_with("BM") ? check_bmp(file) : check_pnm(file);
  int width = 0;
  int height = 0;
  int channels = 0;
  const auto* const bytes = reinterpret_cast<const uint8_t*>(file.data());
  const auto size = static_cast<int>(file.size());
  if (stbi_info_from_memory(bytes, size, &width, &height, &channels) != 0)
    require_within(limits, DataType::kUInt8, Shape{std::abs(int64_t{height}), width, channels});
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(bytes, size, &width, &height, &channels, 0), stbi_image_free);
  check(pixels != nullptr, "{}", stbi_failure_reason() ? stbi_failure_reason() : "the file is damaged");
  check(width > 0 && height > 0, "it has no pixels");
  return Tensor::borrow({height, width, channels}, pixels.get()).clone();
}

}  // namespace ferrule
