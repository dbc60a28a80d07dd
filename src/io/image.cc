#include "io/image.h"

#include <climits>
#include <memory>

#include "core/check.h"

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
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>

namespace ferrule {

Tensor decode_image(std::span<const std::byte> bytes, int channels) {
  check(channels >= 0 && channels <= 4, "an image cannot have {} channels", channels);
  check(bytes.size() <= INT_MAX, "an image file of {} bytes is too large", bytes.size());
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size()), &width,
                            &height, &stored_channels, channels),
      stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    fail(ErrorCode::kInvalidArgument, "cannot decode the image as PNG, JPEG, BMP or PNM: {}",
         reason ? reason : "damaged");
  }
  return Tensor::borrow({height, width, channels == 0 ? stored_channels : channels}, pixels.get()).clone();
}

}  // namespace ferrule
