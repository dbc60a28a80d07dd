#pragma once

#include <memory>

#include "backend/backend.h"
#include "core/os/cpu_info.h"
#include "cpu/gemm/gemm_kernel.h"
#include "cpu/weight_store.h"

namespace ferrule {

struct CpuOptions {
  Isa isa = Isa::kBaseline;
  int threads = 1;
  /// Allows algorithms that round differently from a plain sum of products.
  bool allow_winograd = true;
  bool mixed_precision = false;
  size_t workspace_limit = SIZE_MAX;
  /// How far GEMMs of floats may round their operands.
  cpu::Accuracy accuracy = cpu::Accuracy::kFloat32;
};

/// `weights` must outlive the backend.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options, cpu::WeightStore& weights);

}  // namespace ferrule
