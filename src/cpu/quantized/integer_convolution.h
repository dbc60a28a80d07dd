// Convolutions of bytes, on images whose channels are contiguous. A MatMul is one with a window of 1.
#pragma once

#include <optional>

#include "cpu/conv/convolution.h"

namespace ferrule::cpu {

struct IntegerOperands {
  const uint8_t* input = nullptr;
  bool is_signed = false;
  int32_t input_zero = 0;
  const void* weights = nullptr;
  std::byte* shared = nullptr;
};

/// A GEMM for each group, whose rows are the windows that its tasks gather.
class IntegerConvolution {
 public:
  /// `weights` is the layout of one group's.
  IntegerConvolution(const ImageWindow& window, int64_t groups, const PackedMatrix& weights, int threads);

  double flops() const { return gemm_.flops(); }
  size_t scratch_bytes() const;
  int64_t shared_bytes() const { return gemm_.shared_bytes(); }
  void run(const Cores& cores, const IntegerOperands& operands, GemmOutput output) const;

 private:
  struct Scratch;

  Scratch carve(std::byte* memory) const;
  void gather(const uint8_t* input, uint8_t padding, Range pixels, const Scratch& scratch) const;

  ImageWindow window_;
  int64_t inputs_;                     // Of one group.
  std::optional<int64_t> row_stride_;  // If each window is one pixel, and those are evenly spaced.
  Gemm gemm_;
};

/// Each channel has one filter of its own. Rows are widened to floats, which hold its sums exactly.
class IntegerDepthwise {
 public:
  /// With more taps, a sum could pass 2^24.
  static constexpr int64_t kMostTaps = 256;

  static size_t packed_bytes(int64_t channels, int64_t taps) {
    return static_cast<size_t>(channels * taps) * sizeof(float);
  }
  static void pack(const ByteColumns& filters, int64_t channels, std::byte* packed);

  IntegerDepthwise(const ImageWindow& window, int64_t channels);

  double flops() const { return depthwise_.flops(); }
  size_t scratch_bytes() const;
  static int64_t shared_bytes() { return 0; }
  void run(const Cores& cores, const IntegerOperands& operands, const GemmOutput& output) const;

 private:
  struct Scratch;

  Scratch carve(std::byte* memory) const;
  void widen_rows(const SimdKernels& simd, const IntegerOperands& operands, int64_t output_row,
                  const Scratch& scratch) const;

  ImageWindow window_;
  int64_t channels_;
  DepthwiseConvolution depthwise_;
};

}  // namespace ferrule::cpu
