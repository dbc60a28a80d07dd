// How a camera was held. It stores the pixels as its sensor saw them, and notes how to turn them.
#pragma once

#include <string_view>

#include "ferrule/tensor.h"

namespace ferrule {

/// `image`, which is uint8 [height, width, channels], as a viewer shows it by the EXIF orientation in its JPEG or PNG
/// `file`. Like a viewer, this passes over a note that is damaged.
Tensor upright(const Tensor& image, std::string_view file);

}  // namespace ferrule
