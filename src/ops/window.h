// The sliding window of convolution and pooling.
#pragma once

#include "graph/attributes.h"

namespace ferrule {

/// The window along one spatial axis. Tap `t` of output position `o` reads input `o * stride - pad_begin + t *
/// dilation`.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  int64_t position(int64_t output_index, int64_t tap) const {
    return output_index * stride - pad_begin + tap * dilation;
  }
  bool contains(int64_t position) const { return position >= 0 && position < input; }
};

using Window = SmallVector<WindowAxis, 3>;

/// Reads `auto_pad`, `pads`, `strides`, `dilations` and `ceil_mode`. `input` is the whole shape, [N, C, spatial...].
Window make_window(const Attributes& attributes, const Shape& input, std::span<const int64_t> kernel_shape);

/// The output's shape, [N, channels, spatial...], where sizes may be symbolic.
Dims window_output_shape(const Attributes& attributes, const Dims& input, Dim channels, const Dims& kernel_shape);

}  // namespace ferrule
