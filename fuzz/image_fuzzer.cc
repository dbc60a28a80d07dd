// Pictures. The decoder is not ours, but a model can reach it, and our checks come before it.
#include "fuzzing.h"
#include "io/exif.h"
#include "io/image.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::attempt([&] {
    const auto channels = static_cast<int>(size % 5);
    const Tensor image = decode_image(std::as_bytes(std::span(data, size)), channels, {.tensor_bytes = 64 << 10});
    upright(image, fuzz::text_of(data, size));
  });
  return 0;
}
