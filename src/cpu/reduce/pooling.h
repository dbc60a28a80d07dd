#pragma once

#include "cpu/conv/planar_windows.h"

namespace ferrule::cpu {

/// Pooling over images whose channels are contiguous.
class Pooling {
 public:
  enum class Kind : uint8_t { kMax, kAverage, kAverageCountingPadding };

  Pooling(const ImageWindow& window, int64_t channels, Kind kind) : window_(window), channels_(channels), kind_(kind) {}

  double cycles(const SimdKernels& simd) const;
  size_t scratch_bytes() const { return static_cast<size_t>(window_.taps_above() + window_.taps()) * sizeof(float*); }
  void run(const Cores& cores, const float* input, MutableRows output) const;

 private:
  ImageWindow window_;
  int64_t channels_;
  Kind kind_;
};

/// Pooling from planes to planes. The output has a row for each row of each plane.
class PlanarPooling {
 public:
  PlanarPooling(const ImageWindow& window, int64_t channel_stride, int64_t channels, Pooling::Kind kind)
      : windows_(window, 1), channel_stride_(channel_stride), channels_(channels), kind_(kind) {}

  double cycles(const SimdKernels& simd) const;
  size_t scratch_bytes() const;
  void run(const Cores& cores, const float* input, MutableRows output) const;

 private:
  void write_averages(const SimdKernels& simd, const PlanarWindows::Tile& tile, const float* sums, float* factors,
                      MutableRows target) const;

  PlanarWindows windows_;
  int64_t channel_stride_;
  int64_t channels_;
  Pooling::Kind kind_;
};

}  // namespace ferrule::cpu
