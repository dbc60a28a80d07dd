// The sliding window of convolution and pooling.
#pragma once

#include "core/window_axis.h"
#include "graph/attributes.h"

namespace ferrule {

using Window = SmallVector<WindowAxis, 3>;

/// Reads `auto_pad`, `pads`, `strides`, `dilations` and `ceil_mode`. `input` is the whole shape, [N, C, spatial...].
Window make_window(const Attributes& attributes, const Shape& input, std::span<const int64_t> kernel_shape);

/// The output's shape, [N, channels, spatial...], where sizes may be symbolic.
Dims window_output_shape(const Attributes& attributes, const Dims& input, Dim channels, const Dims& kernel_shape);

}  // namespace ferrule
