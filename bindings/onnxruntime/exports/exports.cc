// All that libonnxruntime.so exports.
#include "onnxruntime/objects.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the original's.
extern "C" FERRULE_API const void* OrtGetApiBase() { return &ferrule::ort::api_base(); }

// The CPU is always there.
extern "C" FERRULE_API void* OrtSessionOptionsAppendExecutionProvider_CPU(void* /*options*/, int /*use_arena*/) {
  return nullptr;
}

extern "C" FERRULE_API void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device_id) try {
  using namespace ferrule::ort;
  append_cuda_provider(*not_null(static_cast<SessionOptions*>(options)), {{"device_id", std::to_string(device_id)}});
  return nullptr;
} catch (...) {
  return ferrule::ort::current_status();
}
// NOLINTEND(readability-identifier-naming)
