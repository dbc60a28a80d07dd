// Both .npy files and .npz archives.
#include "fuzzing.h"
#include "io/npy.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::attempt([&] { format_npy(parse_npy(fuzz::text_of(data, size))); });
  fuzz::attempt([&] { format_npz(parse_npz(fuzz::text_of(data, size))); });
  return 0;
}
