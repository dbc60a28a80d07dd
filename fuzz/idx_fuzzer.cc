// IDX files, plain or in gzip.
#include "fuzzing.h"
#include "io/gzip.h"
#include "io/idx.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::attempt([&] { parse_idx(gunzipped(std::string(fuzz::text_of(data, size)))); });
  return 0;
}
