#include "fuzzing.h"
#include "io/safetensors.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::attempt([&] {
    StringSink sink;
    write_safetensors(parse_safetensors(fuzz::text_of(data, size)), sink);
  });
  return 0;
}
