#pragma once

#include "cpu/conv/convolution.h"
#include "cpu/conv/winograd_filters.h"

namespace ferrule::cpu {

/// A convolution as one GEMM for each point of a transformed tile, whose rows are the tiles.
class WinogradConvolution {
 public:
  /// A bound on the scratch and shared bytes, for any image.
  static size_t most_workspace(const SimdKernels& simd, const WinogradFilters& filters, int threads);

  WinogradConvolution(const SimdKernels& simd, const ImageWindow& window, const WinogradFilters& filters, int threads);

  /// Of the GEMMs.
  double flops() const { return GemmShape{filters_.points(), tiles_, filters_.outputs, filters_.depth()}.flops(); }
  size_t scratch_bytes() const;
  /// Of the memory that the threads share. It may be none.
  int64_t shared_bytes() const {
    return tile_parts_ == 1 ? filters_.points() * input_point_stride() * int64_t{sizeof(float)} : 0;
  }
  /// The epilogue must be for RegisterEpilogue::kBias.
  void run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue,
           std::byte* shared_memory) const;

 private:
  class TileCursor;

  int64_t input_point_stride() const;
  int64_t output_point_stride() const;
  void transform_input(const SimdKernels& simd, const float* input, Range tiles, float* points) const;
  void finish_run(const SimdKernels& simd, const ConvolutionOperands& operands, const Epilogue& epilogue,
                  const TileCursor& last, int64_t count, Range channels) const;
  void convolve(const SimdKernels& simd, const ConvolutionOperands& operands, const Epilogue& epilogue, Range tiles,
                int64_t channel_part, const float* points, float* products) const;

  ImageWindow window_;
  WinogradFilters filters_;
  PackedMatrix weights_;
  int64_t tiles_;
  int64_t tile_parts_ = 1;  // Each has a transformed input of its own.
  int64_t tile_bands_ = 1;  // Of the one part that the threads share.
  int64_t channel_parts_ = 1;
  int64_t max_tiles_ = 0;
  int64_t max_channels_ = 0;
};

}  // namespace ferrule::cpu
