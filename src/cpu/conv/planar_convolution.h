#pragma once

#include "cpu/conv/convolution.h"
#include "cpu/conv/planar_windows.h"

namespace ferrule::cpu {

/// Direct convolution from planes to planes, on weights as ONNX keeps them. The output has a row for each row of each
/// plane.
class PlanarConvolution {
 public:
  /// `inputs` and `outputs` count the channels of one group.
  PlanarConvolution(const ImageWindow& window, int64_t channel_stride, int64_t groups, int64_t inputs, int64_t outputs)
      : windows_(window, inputs),
        channel_stride_(channel_stride),
        groups_(groups),
        inputs_(inputs),
        outputs_(outputs) {}

  double flops() const;
  double cycles(const SimdKernels& simd) const;
  size_t scratch_bytes() const;
  /// The epilogue must be for RegisterEpilogue::kNothing.
  void run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue) const;

 private:
  int64_t depth() const { return inputs_ * windows_.window().taps(); }
  int64_t sums_stride() const { return round_up(windows_.longest_run(), kMaxLanes); }

  PlanarWindows windows_;
  int64_t channel_stride_;
  int64_t groups_;
  int64_t inputs_;
  int64_t outputs_;
};

}  // namespace ferrule::cpu
