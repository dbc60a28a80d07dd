#pragma once

#include "cpu/conv/convolution.h"

namespace ferrule::cpu {

/// A depthwise convolution of 2-D images between a 1×1 expansion and a 1×1 projection, either of which may be absent.
/// Each thread takes a band of rows through all three a few rows at a time, so the wide images stay in its cache.
class SeparableConvolution {
 public:
  struct Channels {
    int64_t inputs = 0;  ///< 0 without an expansion.
    int64_t wide = 0;
    int64_t outputs = 0;  ///< 0 without a projection.
  };

  /// The operands of an epilogue have a row for each pixel of that stage's whole result.
  struct Stage {
    PackedMatrix weights{};  ///< Of the depthwise stage, only the data counts.
    const Epilogue* epilogue = nullptr;
    Operands operands{};
  };

  struct Stages {
    Stage expansion;
    Stage depthwise;
    Stage projection;
  };

  /// `window` is that of the depthwise convolution, with the strides of the first stage's input. Of the `stages`,
  /// only the layouts of the weights matter here.
  SeparableConvolution(const ImageWindow& window, const Channels& channels, const Stages& stages, int threads);

  /// Whether it is likely to be faster than the convolutions one after another.
  bool is_worthwhile(int threads) const;
  double flops() const;
  size_t scratch_bytes() const;
  void run(const Cores& cores, const float* input, const Stages& stages, MutableRows output) const;

 private:
  int64_t ring_size() const { return channels_.inputs > 0 ? ring_rows_ * wide_row_size(window_.across().input) : 0; }
  int64_t filtered_size() const {
    return channels_.outputs > 0 ? wide_row_size(step_rows_ * window_.across().output) : 0;
  }
  int64_t wide_row_size(int64_t pixels) const;
  void run_band(const SimdKernels& simd, const float* input, const Stages& stages, int64_t image, Range rows,
                MutableRows output, float* scratch) const;

  ImageWindow window_;
  Channels channels_;
  DepthwiseConvolution depthwise_;
  int64_t ring_rows_;         // Of the expanded image, under one window.
  int64_t step_rows_;         // Of the output, that are projected together.
  int64_t bands_;             // In each image.
  int64_t packed_bytes_ = 0;  // Of the left operand of either GEMM.
  int64_t repeated_rows_;     // That are expanded twice, at the least.
};

}  // namespace ferrule::cpu
