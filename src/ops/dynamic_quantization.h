#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace ferrule {

/// What DynamicQuantizeLinear chooses for a range that holds 0.
inline std::pair<float, uint8_t> scale_and_zero_for(float low, float high) {
  const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
  const float zero = std::nearbyint(-low / scale);
  return {scale, std::isnan(zero) ? 0 : static_cast<uint8_t>(std::clamp<float>(zero, 0, UINT8_MAX))};
}

}  // namespace ferrule
