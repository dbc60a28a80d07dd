// The derivatives of RoiAlign and MaxRoiPool, whose samples lie where the data of the regions says.
#pragma once

#include "ops/registry.h"

namespace ferrule {

/// Of the gradient of the bins, and then the operator's inputs and attributes: the gradient of the image. That is a
/// linear map, and with `transposed` they apply its transpose, which is their own gradient.
inline constexpr std::string_view kRoiAlignGradient = "RoiAlignGradient";
inline constexpr std::string_view kMaxRoiPoolGradient = "MaxRoiPoolGradient";

struct RegionGradientAttributes {
  void read(AttributeReader& read) { read("transposed", is_transposed); }

  bool is_transposed = false;
};

void add_region_gradient_ops(Registry& registry);

}  // namespace ferrule
