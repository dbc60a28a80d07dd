// The sliding window of convolution and pooling.
#pragma once

#include <optional>

#include "core/window_axis.h"
#include "graph/attributes.h"

namespace ferrule {

using Window = SmallVector<WindowAxis, 3>;

/// Reads `auto_pad`, `pads`, `strides`, `dilations` and `ceil_mode`. `input` is the whole shape, [N, C, spatial...].
Window make_window(const Attributes& attributes, const Shape& input, std::span<const int64_t> kernel_shape);

/// Where in a plane of the input a tap of an output position lies, both counted in row-major order. Absent in the
/// padding.
std::optional<int64_t> input_offset(const Window& window, int64_t position, int64_t tap);

/// Whether each output reads the one input at its own position, so that a convolution is a plain GEMM.
bool is_one_by_one(const Window& window);

/// The output's shape, [N, channels, spatial...], where sizes may be symbolic.
Dims window_output_shape(const Attributes& attributes, const Dims& input, Dim channels, const Dims& kernel_shape);

}  // namespace ferrule
