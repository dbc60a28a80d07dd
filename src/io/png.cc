// PNG, through libspng.
#include <spng.h>

#include <memory>

#include "core/check.h"
#include "core/limits.h"
#include "io/image_formats.h"

namespace ferrule {

Tensor decode_png(std::string_view file, const Limits& limits) {
  // Texts and colour profiles are compressed, and could otherwise take any amount of memory.
  constexpr size_t kMostMetadataBytes = size_t{64} << 20;
  const std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> png(spng_ctx_new(0), spng_ctx_free);
  if (!png) throw std::bad_alloc();
  const auto require = [](int status) {
    check(status != SPNG_IO_EOF, "the file is cut short");
    check(status == SPNG_OK, "{}", spng_strerror(status));
  };
  require(spng_set_chunk_limits(png.get(), kMostMetadataBytes, kMostMetadataBytes));
  require(spng_set_png_buffer(png.get(), file.data(), file.size()));
  spng_ihdr header{};
  require(spng_get_ihdr(png.get(), &header));
  const Shape shape{header.height, header.width, 4};
  require_within(limits, DataType::kUInt8, shape);
  Tensor image = Tensor::empty(DataType::kUInt8, shape);
  require(spng_decode_image(png.get(), image.mutable_data(), image.byte_size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  return image;
}

}  // namespace ferrule
