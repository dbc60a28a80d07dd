#pragma once

#include <array>

#include "core/window_axis.h"

namespace ferrule::cpu {

/// A window that slides over a batch of images. Images of fewer than three spatial axes
/// have leading axes of size 1. Output pixels are numbered in row-major order, through the whole batch.
struct ImageWindow {
  int64_t batch = 1;
  std::array<WindowAxis, 3> axes{};
  int64_t batch_stride = 0;
  std::array<int64_t, 3> strides{};  ///< Of the input.

  const WindowAxis& across() const { return axes[2]; }
  int64_t taps() const { return taps_above() * across().taps; }
  /// The rows of the window, through its depth too.
  int64_t taps_above() const { return axes[0].taps * axes[1].taps; }
  int64_t output_rows() const { return batch * axes[0].output * axes[1].output; }
  int64_t output_pixels() const { return output_rows() * across().output; }

  /// The same window over rows whose pixels lie this far apart.
  ImageWindow with_pixel_stride(int64_t stride) const {
    ImageWindow window = *this;
    window.strides[2] = stride;
    return window;
  }

  /// Sets `rows[t]` to the input row under row `t` of the window, or to null if that lies in the padding.
  template <class T>
  void find_input_rows(const T* input, int64_t output_row, const T** rows) const {
    const int64_t y = output_row % axes[1].output;
    const int64_t z = output_row / axes[1].output % axes[0].output;
    input += output_row / axes[1].output / axes[0].output * batch_stride;
    for (int64_t layer = 0; layer < axes[0].taps; ++layer) {
      for (int64_t tap = 0; tap < axes[1].taps; ++tap) {
        const int64_t input_z = axes[0].position(z, layer);
        const int64_t input_y = axes[1].position(y, tap);
        const bool is_inside = axes[0].contains(input_z) && axes[1].contains(input_y);
        *rows++ = is_inside ? input + input_z * strides[0] + input_y * strides[1] : nullptr;
      }
    }
  }
};

}  // namespace ferrule::cpu
