// Parts of gradients that standard operators would make slow. They are in the domain of the fused operators, and are
// never written to a file.
#pragma once

#include "ops/registry.h"
#include "ops/window.h"

namespace ferrule {

/// Of a test and two values, all of one type: the first value where the test is not 0, and otherwise the second.
inline constexpr std::string_view kSelect = "Select";
/// Of a Conv's image and of its output's gradient: the gradient of its weights. It has the Conv's attributes.
inline constexpr std::string_view kConvWeightGradient = "ConvWeightGradient";
/// Of a MaxPool's input and of its output's gradient: the gradient of its input, which goes to the first maximum of
/// each window. It has the MaxPool's attributes.
inline constexpr std::string_view kMaxPoolGradient = "MaxPoolGradient";

/// The window of either of the last two, which has the positions that `gradient` has.
Window gradient_window(const Attributes& attributes, const Shape& image, const Shape& gradient);

void add_gradient_ops(Registry& registry);

}  // namespace ferrule
