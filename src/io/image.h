#pragma once

#include <cstddef>
#include <span>

#include "ferrule/limits.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Decodes a PNG, JPEG, BMP or binary PNM file into uint8 [height, width, channels].
/// `channels` is 1 for grey, 3 for RGB, or one more for opacity, whatever the file holds.
Tensor decode_image(std::span<const std::byte> bytes, int channels = 3, const Limits& limits = {});

}  // namespace ferrule
