// The decoders behind `decode_image`. Each gives uint8 [height, width, channels], with 1 to 4 channels as it chooses.
#pragma once

#include <string_view>

#include "ferrule/limits.h"
#include "ferrule/tensor.h"

namespace ferrule {

Tensor decode_jpeg(std::string_view file, const Limits& limits);
Tensor decode_png(std::string_view file, const Limits& limits);
/// BMP and binary PNM.
Tensor decode_bitmap(std::string_view file, const Limits& limits);

}  // namespace ferrule
