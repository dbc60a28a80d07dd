#pragma once

#include "backend/view.h"
#include "cpu/conv/image.h"
#include "ops/window.h"

namespace ferrule::cpu {

inline constexpr size_t kMostImageAxes = 3;

/// A window over a view of [N, C, spatial...].
inline ImageWindow image_window(const Window& window, const View& image) {
  ImageWindow result{.batch = image.shape[0], .batch_stride = image.strides[0]};
  const size_t lead = kMostImageAxes - window.size();
  for (size_t i = 0; i < window.size(); ++i) {
    result.axes.at(lead + i) = window[i];
    result.strides.at(lead + i) = image.strides[2 + i];
  }
  return result;
}

/// The same for an image that has no place yet, to estimate costs.
inline ImageWindow image_window(const Window& window, const Shape& image) {
  return image_window(window, View{.shape = image, .strides = Strides(image.size())});
}

}  // namespace ferrule::cpu
