// Convolutions of bytes, on images whose channels are contiguous. A matrix product is one with a window of 1.
#pragma once

#include "cpu/common/integer_kernels.h"
#include "cpu/conv/convolution.h"

namespace ferrule::cpu {

/// What one run of an integer product reads and writes. The arrays have an element for each output channel.
struct IntegerOperands {
  const uint8_t* input = nullptr;
  bool is_signed = false;
  int32_t input_zero = 0;
  const void* weights = nullptr;
  const int32_t* bias = nullptr;
  const float* scales = nullptr;  ///< One for all channels, if `scale_step` is 0. Null for sums that stay integers.
  int64_t scale_step = 0;
  float divisor = 1;  ///< Of the scales.

  /// Of this, only the kind, the clamp and zero point of quantized values, and the result count.
  OutputStage output_stage{};
  /// For a result of floats. It must be for Registers::kBias.
  const Epilogue* epilogue = nullptr;
  Operands epilogue_operands{};
};

/// Where the bytes of filters lie, and their zero points.
struct IntegerFilters {
  const uint8_t* data = nullptr;
  bool is_signed = false;
  int64_t output_stride = 0;
  int64_t input_stride = 0;          ///< Taps are neighbours.
  std::span<const int32_t> zeros{};  ///< One for each output.

  int32_t centered(int64_t output, int64_t input, int64_t tap) const {
    const uint8_t byte = data[output * output_stride + input * input_stride + tap];
    return (is_signed ? static_cast<int8_t>(byte) : byte) - zeros[output];
  }
};

/// Each task gathers the windows of its pixels, in the form that the kernel multiplies.
class IntegerConvolution {
 public:
  struct Sizes {
    int64_t groups = 1;
    int64_t inputs = 0;  ///< Of one group, as are the outputs.
    int64_t outputs = 0;
    int64_t taps = 1;

    int64_t depth() const { return inputs * taps; }
    int64_t padded_depth() const { return round_up(depth(), kIntegerDepthUnit); }
  };

  static size_t packed_bytes(const SimdKernels& simd, const Sizes& sizes);
  static void pack(const SimdKernels& simd, const Sizes& sizes, const IntegerFilters& filters, std::byte* packed);

  /// `has_zero_points` says whether the filters have any but the middle of their type's range.
  IntegerConvolution(const SimdKernels& simd, const ImageWindow& window, const Sizes& sizes, bool has_zero_points,
                     int threads);

  double flops() const { return tasks_.shape().flops(); }
  size_t scratch_bytes() const { return scratch_bytes_; }
  void run(const Cores& cores, const IntegerOperands& operands) const;

 private:
  struct Scratch;

  Scratch lay_out(const SimdKernels& simd, std::byte* memory) const;
  void gather(const uint8_t* input, uint8_t padding, Range pixels, const Scratch& scratch) const;
  void prepare(const SimdKernels& simd, const IntegerOperands& operands, const GemmTasks::Task& task,
               const Scratch& scratch) const;

  ImageWindow window_;
  Sizes sizes_;
  bool has_zero_points_;
  std::optional<int64_t> row_stride_;  // If each window is one pixel, and those are evenly spaced.
  GemmTasks tasks_;
  size_t scratch_bytes_;
};

/// Each channel has one filter of its own. Rows are widened to floats, which hold its sums exactly.
class IntegerDepthwise {
 public:
  /// With more taps, a sum could pass 2^24.
  static constexpr int64_t kMostTaps = 256;

  static size_t packed_bytes(int64_t channels, int64_t taps) {
    return static_cast<size_t>(channels * taps) * sizeof(float);
  }
  static void pack(int64_t channels, int64_t taps, const IntegerFilters& filters, std::byte* packed);

  IntegerDepthwise(const SimdKernels& simd, const ImageWindow& window, int64_t channels);

  double flops() const { return depthwise_.flops(); }
  size_t scratch_bytes() const { return scratch_bytes_; }
  void run(const Cores& cores, const IntegerOperands& operands) const;

 private:
  struct Scratch;

  Scratch lay_out(const SimdKernels& simd, std::byte* memory) const;
  void widen_rows(const SimdKernels& simd, const IntegerOperands& operands, int64_t output_row,
                  const Scratch& scratch) const;

  ImageWindow window_;
  int64_t channels_;
  DepthwiseConvolution depthwise_;
  size_t scratch_bytes_;
};

}  // namespace ferrule::cpu
