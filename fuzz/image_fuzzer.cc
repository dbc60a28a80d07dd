// Pictures. The decoders are not ours, but a model can reach them.
#include "fuzzing.h"
#include "io/exif.h"
#include "io/image.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::attempt([&] {
    const auto channels = static_cast<int>(size % 4 + 1);
    const Tensor image = decode_image(std::as_bytes(std::span(data, size)), channels, {.tensor_bytes = 64 << 10});
    upright(image, fuzz::text_of(data, size));
  });
  return 0;
}
