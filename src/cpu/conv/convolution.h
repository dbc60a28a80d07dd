// Convolution on images whose channels are contiguous. The result is a matrix with a row for each pixel.
#pragma once

#include "cpu/conv/image.h"
#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {

struct ConvolutionOperands {
  const float* input = nullptr;
  const void* weights = nullptr;
  MutableRows output{};
  Operands epilogue{};
};

/// A GEMM for each group, whose rows are read through a table of pointers into the image.
/// The weights are a packed matrix of [taps][inputs] by [outputs] for each group.
class IndirectConvolution {
 public:
  /// `weights` is the layout of one group's.
  IndirectConvolution(const ImageWindow& window, int64_t groups, const PackedMatrix& weights, int threads);

  double flops() const { return gemm_.flops(); }
  size_t scratch_bytes() const;
  int64_t shared_bytes() const { return gemm_.shared_bytes(); }
  void run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue, std::byte* shared) const;

 private:
  void fill_table(const float* input, Range pixels, const float* padding, const float** table) const;
  size_t table_size() const;

  ImageWindow window_;
  int64_t inputs_;            // Of one group.
  int64_t groups_per_table_;  // Small groups share the work of filling it.
  Gemm gemm_;
};

/// Each channel has one filter of its own. The weights are [taps][channels].
class DepthwiseConvolution {
 public:
  DepthwiseConvolution(const ImageWindow& window, int64_t channels) : window_(window), channels_(channels) {}

  double flops() const { return 2.0 * static_cast<double>(window_.output_pixels() * channels_ * window_.taps()); }
  size_t scratch_bytes() const { return static_cast<size_t>(window_.taps_above()) * sizeof(float*); }
  /// The epilogue must be for RegisterEpilogue::kBias.
  void run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue) const;
  /// Some channels of one output row, from the rows under its window. The pointers start at the first of the channels.
  void run_row(const SimdKernels& simd, const float* const* inputs, const float* weights, int64_t channels,
               MutableRows output, const Epilogue& epilogue, const Operands& operands) const;

 private:
  ImageWindow window_;
  int64_t channels_;
};

}  // namespace ferrule::cpu
