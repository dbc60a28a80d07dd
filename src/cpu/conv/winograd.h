#pragma once

#include <optional>

#include "cpu/conv/convolution.h"

namespace ferrule::cpu {

/// A 3×3 convolution of stride 1, as one GEMM for each point of a transformed tile. With output tiles of size
/// 4 it multiplies a quarter as often as the direct method, on 4 times the weights; with size 2, 4/9 as often on 16/9.
class WinogradConvolution {
 public:
  struct Filters {
    int tile_size = 0;
    int64_t inputs = 0;
    int64_t outputs = 0;

    int64_t points() const { return int64_t{tile_size + 2} * (tile_size + 2); }
  };

  /// The tile size that is likely to be fastest on outputs of this size, unless the direct method is. That
  /// may run on a kernel of this `accuracy`, while the transforms would magnify any rounding.
  static std::optional<int> best_tile_size(const SimdKernels& simd, int64_t inputs, int64_t outputs, int64_t height,
                                           int64_t width, Accuracy accuracy);

  /// A bound on the scratch and shared bytes, for any image.
  static size_t most_workspace(const SimdKernels& simd, const Filters& filters, int threads);

  /// Of the transformed weights: one matrix, in which each point has as many rows as there are inputs. A task then
  /// streams through one stretch of memory.
  static PackedMatrix weights_layout(const SimdKernels& simd, const Filters& filters);

  WinogradConvolution(const SimdKernels& simd, const ImageWindow& window, const Filters& filters, int threads);

  /// Of the GEMMs.
  double flops() const { return GemmShape{filters_.points(), tiles_, filters_.outputs, filters_.inputs}.flops(); }
  size_t scratch_bytes() const;
  /// Of the memory that the threads share. It may be none.
  int64_t shared_bytes() const {
    return tile_parts_ == 1 ? filters_.points() * input_point_stride() * int64_t{sizeof(float)} : 0;
  }
  /// The epilogue must be for RegisterEpilogue::kBias.
  void run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue,
           std::byte* shared_memory) const;

 private:
  struct Place {
    int64_t image;
    int64_t top;
    int64_t left;
  };

  Place place_of(int64_t tile) const;
  int64_t input_point_stride() const;
  int64_t output_point_stride() const;
  void transform_input(const SimdKernels& simd, const float* input, int64_t tile, float* points) const;
  void convolve(const SimdKernels& simd, const ConvolutionOperands& operands, const Epilogue& epilogue, Range tiles,
                int64_t channel_part, const float* points, float* products) const;

  ImageWindow window_;
  Filters filters_;
  PackedMatrix weights_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t tile_parts_ = 1;  // Each has a transformed input of its own.
  int64_t tile_bands_ = 1;  // Of the one part that the threads share.
  int64_t channel_parts_ = 1;
  int64_t max_tiles_ = 0;
  int64_t max_channels_ = 0;
};

}  // namespace ferrule::cpu
