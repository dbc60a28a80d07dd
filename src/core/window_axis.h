#pragma once

#include <cstdint>

namespace ferrule {

/// The sliding window of a convolution or pooling along one spatial axis.
/// Tap `t` of output position `o` reads input `o * stride - pad_begin + t * dilation`.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  constexpr int64_t position(int64_t output_index, int64_t tap) const {
    return output_index * stride - pad_begin + tap * dilation;
  }
  constexpr bool contains(int64_t position) const { return position >= 0 && position < input; }
};

}  // namespace ferrule
