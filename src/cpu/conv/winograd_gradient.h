#pragma once

#include "cpu/common/cores.h"
#include "cpu/conv/image.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

/// The gradient of 3×3 filters by Winograd's F(4, 3), with a quarter of the multiplications. Each point of a tile is a
/// GEMM whose depth is the tiles. It is used as a WeightGradient is.
class WinogradWeightGradient {
 public:
  static bool suits(const ImageWindow& window, int64_t inputs, int64_t outputs);

  WinogradWeightGradient(const SimdKernels& simd, const ImageWindow& window, int64_t inputs, int64_t outputs);

  int64_t parts() const { return parts_; }
  double flops() const;
  size_t scratch_bytes() const;
  void run(const Cores& cores, const float* image, Rows gradient, float* result) const;

 private:
  struct Task;

  void run_task(const SimdKernels& simd, const Task& task, float* scratch) const;

  ImageWindow window_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t tiles_;
  const GemmKernel* kernel_;
  int64_t parts_;
};

}  // namespace ferrule::cpu
