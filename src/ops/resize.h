// Where Resize reads, and with what weights. It works on one axis after another.
#pragma once

#include <span>

#include "graph/attributes.h"

namespace ferrule {

struct ResizeSettings {
  enum class Mode : uint8_t { kNearest, kLinear, kCubic };
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kCropAndResize,
    kHalfPixelForNearest,  ///< Of opsets 11 and 12.
  };
  enum class Nearest : uint8_t { kRoundPreferFloor, kRoundPreferCeil, kFloor, kCeil };

  explicit ResizeSettings(const Attributes& attributes);

  Mode mode;
  Coordinates coordinates;
  Nearest nearest;
  bool antialias;
  bool exclude_outside;
  bool keeps_aspect_ratio;
  double cubic_coefficient;
  float extrapolation_value;
};

struct ResizeAxis {
  int64_t input = 1;
  int64_t output = 1;
  double scale = 1;
  bool exact = true;  ///< Whether the scale is only `output / input`, which is then used unrounded.
  double roi_begin = 0;
  double roi_end = 1;
};

class ResizeGeometry {
 public:
  /// `roi`, `scales` and `sizes` are the operator's inputs, each null or empty if it is not given.
  ResizeGeometry(const Attributes& attributes, const Shape& input, const Tensor* roi, const Tensor* scales,
                 const Tensor* sizes);

  /// Whether each output index on the axis reads the same input index, and nothing else.
  bool is_unchanged(size_t axis) const;
  /// The number of inputs that one output is made of.
  int64_t taps(size_t axis) const;
  /// Writes the `taps(axis)` input indices, all in range, and the weights that make output `index`. A source of weight
  /// 0 must not spread NaN. Returns false, and writes nothing, if the output is the extrapolation value instead.
  bool sample(size_t axis, int64_t index, std::span<int64_t> sources, std::span<double> weights) const;

  ResizeSettings settings;
  SmallVector<ResizeAxis> axes;
};

}  // namespace ferrule
