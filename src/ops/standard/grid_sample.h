#pragma once

#include "graph/attributes.h"

namespace ferrule {

struct GridSampleSettings {
  enum class Mode : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  explicit GridSampleSettings(const Attributes& attributes)
      : mode(static_cast<Mode>(attributes.choice("mode", {"linear", "nearest", "cubic"}))),
        padding(static_cast<Padding>(attributes.choice("padding_mode", {"zeros", "border", "reflection"}))),
        aligns_corners(attributes.flag("align_corners")) {}

  Mode mode;
  Padding padding;
  bool aligns_corners;
};

}  // namespace ferrule
