#include "io/image.h"

#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "core/check.h"
#include "core/limits.h"
#include "io/image_checks.h"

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
// stb reads tables and pixels that a damaged file never filled.
#define STBI_MALLOC(size) std::calloc(1, size)
#define STBI_REALLOC std::realloc
#define STBI_FREE std::free
// For an empty chunk of a PNG file, stb copies no bytes to a null pointer. With memcpy that is undefined.
// NOLINTNEXTLINE(readability-identifier-naming): it must have the function's name.
#define memcpy(to, from, size) ((size) == 0 ? nullptr : std::memcpy(to, from, size))
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>
#undef memcpy

namespace ferrule {
namespace {

Tensor decode(std::string_view file, int channels, const Limits& limits) {
  check(file.size() <= INT_MAX, "a file of {} bytes is too large", file.size());
  require_sound_image(file);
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
