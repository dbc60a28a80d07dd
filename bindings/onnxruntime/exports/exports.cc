// All that libonnxruntime.so exports.
#include "onnxruntime/table.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the original's.
extern "C" FERRULE_API const void* OrtGetApiBase() { return &ferrule::ort::api_base(); }

// The CPU is always there.
extern "C" FERRULE_API void* OrtSessionOptionsAppendExecutionProvider_CPU(void* /*options*/, int /*use_arena*/) {
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
