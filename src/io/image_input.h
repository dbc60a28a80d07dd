// A picture as the input of a model.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ferrule/model_info.h"
#include "ferrule/tensor.h"

namespace ferrule {

struct ImageSize {
  int64_t width = 0;
  int64_t height = 0;
};

enum class ImageLayout : uint8_t { kChannelsFirst, kChannelsLast };

/// Each element becomes (pixel * scale - mean) / deviation. What is absent follows from the model's input.
struct ImageOptions {
  std::optional<ImageSize> size{};
  /// Takes the largest central part that has the right proportions, instead of stretching the whole.
  bool crop = false;
  std::optional<ImageLayout> layout{};
  bool bgr = false;
  /// The grey, from 0 to 255, that shows through a transparent picture if the input has no channel for opacity.
  float background = 255;
  /// By default 1/255 for an input of floats, and 1 for one of integers.
  std::optional<float> scale{};
  /// One for all channels, or one for each in the order that the model takes them.
  std::vector<float> mean{0};
  std::vector<float> deviation{1};
};

/// Decodes, turns upright, resizes and normalizes. Resizing is bilinear, and averages where it shrinks.
Tensor image_input(std::span<const std::byte> file, const ValueSpec& input, const ImageOptions& options = {});

}  // namespace ferrule
