// ONNX Runtime's session configuration entries, which Python and libonnxruntime.so both take.
#pragma once

#include <string_view>

#include "ferrule/options.h"

namespace ferrule {

/// Obeys an entry, or warns through the options' logger that it is not obeyed. It passes in silence only over those
/// that tune what Ferrule has no use for, and over keys that are not ONNX Runtime's.
void apply_config_entry(Options& options, std::string_view key, std::string_view value);

/// Obeys the options of ONNX Runtime's CUDA provider, which must be among the providers as "cuda", or warns as above.
void apply_cuda_options(Options& options, const std::map<std::string, std::string, std::less<>>& entries);

}  // namespace ferrule
