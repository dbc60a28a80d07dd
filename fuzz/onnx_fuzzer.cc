// ONNX models, through the build and a run.
#include "fuzzing.h"
#include "models.h"

using namespace ferrule;

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  return fuzz::mutated(fuzz::text_of(data, size), random).copy(reinterpret_cast<char*>(data), capacity);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::load_and_run(fuzz::text_of(data, size));
  return 0;
}
