// The gradients of windows that slide over images whose channels are contiguous. The gradient that is given is a matrix
// with a row for each output pixel.
#pragma once

#include "cpu/common/cores.h"
#include "cpu/conv/image.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

/// The gradient of a convolution's weights: for each group, the transposed gradient times the windows.
///
/// The pixels are cut into parts whose number does not depend on the threads. The result is
/// [parts][groups][outputs][taps][inputs], and is still to be summed over the parts.
class WeightGradient {
 public:
  /// `inputs` and `outputs` count the channels of one group.
  WeightGradient(const SimdKernels& simd, const ImageWindow& window, int64_t groups, int64_t inputs, int64_t outputs);

  int64_t parts() const { return parts_; }
  double flops() const {
    return 2.0 * static_cast<double>(window_.output_pixels()) * static_cast<double>(groups_ * outputs_ * cols_);
  }
  size_t scratch_bytes() const;
  void run(const Cores& cores, const float* image, Rows gradient, float* result) const;

 private:
  void pack_windows(const SimdKernels& simd, const float* image, Range pixels, Range cols, const float** rows,
                    const PackedMatrix& packed) const;

  ImageWindow window_;
  int64_t groups_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t cols_;
  int64_t bands_;
  PackedMatrix windows_;  // The layout of one block of them.
  int64_t band_width_;
  int64_t parts_;
};

/// The same for a depthwise convolution, as [parts][taps][channels].
class DepthwiseWeightGradient {
 public:
  DepthwiseWeightGradient(const ImageWindow& window, int64_t channels) : window_(window), channels_(channels) {}

  int64_t parts() const;
  double flops() const { return 2.0 * static_cast<double>(window_.output_pixels() * window_.taps() * channels_); }
  size_t scratch_bytes() const { return static_cast<size_t>(window_.taps_above()) * sizeof(float*); }
  void run(const Cores& cores, const float* image, Rows gradient, float* result) const;

 private:
  ImageWindow window_;
  int64_t channels_;
};

/// The gradient of max pooling, into an array that lies as the image does, without gaps.
class MaxPoolGradient {
 public:
  MaxPoolGradient(const ImageWindow& window, int64_t channels) : window_(window), channels_(channels) {}

  size_t scratch_bytes() const {
    return static_cast<size_t>(window_.taps_above() + 2 * window_.taps()) * sizeof(float*);
  }
  void run(const Cores& cores, const float* image, Rows gradient, float* result) const;

 private:
  ImageWindow window_;
  int64_t channels_;
};

}  // namespace ferrule::cpu
