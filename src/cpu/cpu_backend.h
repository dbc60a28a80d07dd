#pragma once

#include <memory>

#include "backend/backend.h"
#include "cpu/common/simd_kernels.h"
#include "cpu/weight_store.h"
#include "graph/matmul_precisions.h"

namespace ferrule {

struct CpuOptions {
  const cpu::SimdKernels& simd;
  int threads = 1;
  /// Allows algorithms that round differently from a plain sum of products.
  bool allow_winograd = true;
  bool mixed_precision = false;
  size_t workspace_limit = SIZE_MAX;
  MatmulPrecisions precisions{};
};

/// `weights` must outlive the backend.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options, cpu::WeightStore& weights);

}  // namespace ferrule
