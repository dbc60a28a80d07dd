#pragma once

#include <memory>

#include "backend/backend.h"
#include "core/cpu_info.h"

namespace ferrule {

struct CpuOptions {
  Isa isa = Isa::kBaseline;
  /// Allows algorithms that round differently from a plain sum of products.
  bool allow_winograd = true;
  /// About how much the weights take, so that they can be given memory in one piece.
  size_t weight_bytes = 0;
};

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);

}  // namespace ferrule
