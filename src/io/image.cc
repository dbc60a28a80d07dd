#include "io/image.h"

#include <algorithm>

#include "core/check.h"
#include "core/limits.h"
#include "io/image_formats.h"

namespace ferrule {
namespace {

Tensor decode_any_format(std::string_view file, const Limits& limits) {
  if (file.starts_with("\xFF\xD8")) return decode_jpeg(file, limits);
  if (file.starts_with("\x89PNG")) return decode_png(file, limits);
  check(file.starts_with("BM") || file.starts_with("P5") || file.starts_with("P6"), "it is in none of those formats");
  return decode_bitmap(file, limits);
}

// The weights of ITU-R BT.601, in 16 bits.
uint8_t luma(const uint8_t* rgb) { return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16; }

Tensor with_channels(const Tensor& image, int channels, const Limits& limits) {
  const int64_t stored = image.dim(2);
  if (stored == channels) return image;
  const Shape shape{image.dim(0), image.dim(1), channels};
  require_within(limits, DataType::kUInt8, shape);
  Tensor result = Tensor::empty(DataType::kUInt8, shape);
  uint8_t* next = result.mutable_values<uint8_t>().data();
  for (const uint8_t *pixel = image.values<uint8_t>().data(), *const end = pixel + image.size(); pixel < end;
       pixel += stored) {
    if (channels < 3) {
      *next++ = stored < 3 ? pixel[0] : luma(pixel);
    } else {
      for (int colour = 0; colour < 3; ++colour) *next++ = pixel[stored < 3 ? 0 : colour];
    }
    if (channels % 2 == 0) *next++ = stored % 2 == 0 ? pixel[stored - 1] : UINT8_MAX;
  }
  return result;
}

}  // namespace

Tensor decode_image(std::span<const std::byte> bytes, int channels, const Limits& limits) {
  check(channels >= 1 && channels <= 4, "an image cannot have {} channels", channels);
  try {
    return with_channels(decode_any_format({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, limits),
                         channels, limits);
  } catch (...) {
    rethrow_with_context("cannot decode the image as PNG, JPEG, BMP or PNM");
  }
}

}  // namespace ferrule
