#include "io/exif.h"

#include <algorithm>
#include <utility>

#include "io/little_endian.h"

namespace ferrule {
namespace {

using namespace std::string_view_literals;

std::string_view part_of(std::string_view bytes, size_t offset, size_t size = std::string_view::npos) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

// A segment is a marker, a length that counts itself, and its content. The pixels follow the start of the scan.
std::string_view exif_of_jpeg(std::string_view segments) {
  constexpr std::string_view kStartOfScan = "\xFF\xDA";
  constexpr std::string_view kApplicationData = "\xFF\xE1";
  constexpr std::string_view kExifMark = "Exif\0\0"sv;
  while (segments.starts_with('\xFF') && !segments.starts_with(kStartOfScan)) {
    const bool is_padding = segments.starts_with("\xFF\xFF");
    const size_t size = is_padding ? 1 : 2 + number_in(part_of(segments, 2, 2), std::endian::big);
    const std::string_view content = part_of(segments.substr(0, size), 4);
    if (segments.starts_with(kApplicationData) && content.starts_with(kExifMark))
      return content.substr(kExifMark.size());
    segments = part_of(segments, size);
  }
  return {};
}

// A chunk is a length, a type, its content and a checksum.
std::string_view exif_of_png(std::string_view chunks) {
  while (!chunks.empty()) {
    const size_t size = number_in(chunks.substr(0, 4), std::endian::big);
    if (part_of(chunks, 4, 4) == "eXIf") return part_of(chunks, 8, size);
    chunks = part_of(chunks, size + 12);
  }
  return {};
}

std::string_view exif_of(std::string_view file) {
  constexpr std::string_view kJpegMark = "\xFF\xD8";
  constexpr std::string_view kPngMark = "\x89PNG\r\n\x1A\n";
  if (file.starts_with(kJpegMark)) return exif_of_jpeg(file.substr(kJpegMark.size()));
  return file.starts_with(kPngMark) ? exif_of_png(file.substr(kPngMark.size())) : std::string_view();
}

// EXIF is laid out as TIFF is: the byte order, the place of a directory, and there a count and entries of one size.
size_t orientation_in(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;
  const auto number = [&](size_t offset, size_t width) {
    return number_in(part_of(exif, offset, width), exif.starts_with("MM") ? std::endian::big : std::endian::little);
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) == kOrientationTag) return number(entry + 8, 2);
  }
  return 1;
}

}  // namespace

Tensor upright(const Tensor& image, std::string_view file) {
  const size_t orientation = orientation_in(exif_of(file));
  if (orientation < 2 || orientation > 8) return image;
  const bool swaps_axes = orientation >= 5;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const int64_t height = image.dim(0);
  const int64_t width = image.dim(1);
  const int64_t channels = image.dim(2);
  Tensor result = Tensor::empty(image.type(), swaps_axes ? Shape{width, height, channels} : image.shape());
  const uint8_t* const source = image.values<uint8_t>().data();
  uint8_t* next = result.mutable_values<uint8_t>().data();
  for (int64_t y = 0; y < result.dim(0); ++y) {
    for (int64_t x = 0; x < result.dim(1); ++x) {
      auto [row, column] = swaps_axes ? std::pair(x, y) : std::pair(y, x);
      if (reverses_rows) row = height - 1 - row;
      if (reverses_columns) column = width - 1 - column;
      next = std::copy_n(source + (row * width + column) * channels, channels, next);
    }
  }
  return result;
}

}  // namespace ferrule
