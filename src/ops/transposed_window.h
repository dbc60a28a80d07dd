#pragma once

#include "ops/window.h"

namespace ferrule {

/// The window of the convolution that a ConvTranspose reverses: its `input` is the size of ConvTranspose's output, and
/// its `output` that of ConvTranspose's input. The pads may be negative. `input` is [N, C, spatial...].
Window make_transposed_window(const Attributes& attributes, const Shape& input, std::span<const int64_t> kernel_shape);

}  // namespace ferrule
