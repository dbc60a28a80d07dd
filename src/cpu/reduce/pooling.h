#pragma once

#include "cpu/common/cores.h"
#include "cpu/conv/image.h"

namespace ferrule::cpu {

/// Pooling over images whose channels are contiguous.
class Pooling {
 public:
  enum class Kind : uint8_t { kMax, kAverage, kAverageCountingPadding };

  Pooling(const ImageWindow& window, int64_t channels, Kind kind) : window_(window), channels_(channels), kind_(kind) {}

  size_t scratch_bytes() const { return static_cast<size_t>(window_.taps_above() + window_.taps()) * sizeof(float*); }
  void run(const Cores& cores, const float* input, MutableRows output) const;

 private:
  ImageWindow window_;
  int64_t channels_;
  Kind kind_;
};

}  // namespace ferrule::cpu
