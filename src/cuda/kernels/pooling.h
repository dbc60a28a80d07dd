// MaxPool, AveragePool and MaxPool's gradient. Neighbouring threads take neighbouring channels.
#pragma once

#include "core/window_axis.h"
#include "cuda/kernels/array.h"

namespace ferrule::cuda {

/// An element of a dense NHWC image.
struct ImageElement {
  FERRULE_ON_ANY_DEVICE ImageElement(int64_t index, int64_t height, int64_t width, int64_t channels)
      : channel(index % channels),
        column(index / channels % width),
        row(index / channels / width % height),
        item(index / channels / width / height) {}

  int64_t channel;
  int64_t column;
  int64_t row;
  int64_t item;
};

/// Whether a tap of some window meets a position of the input, and of which.
FERRULE_ON_ANY_DEVICE bool find_output(const WindowAxis& axis, int64_t input, int64_t tap, int64_t& output) {
  const int64_t start = input + axis.pad_begin - tap * axis.dilation;
  output = start / axis.stride;
  return start >= 0 && start % axis.stride == 0 && output < axis.output;
}

struct PoolWindow {
  int64_t batch = 0;
  int64_t channels = 0;
  WindowAxis down;
  WindowAxis across;
};

struct Pool : PoolWindow {
  enum class Mode : uint8_t { kMax, kAverage, kAverageWithPadding };

  Mode mode = Mode::kMax;
  Array x;        ///< Its steps are for N, C, H and W.
  Array result;   ///< Dense NHWC, or omitted.
  Array winners;  ///< The same, of int64_t: the pixel of each window's first maximum.

  FERRULE_ON_ANY_DEVICE int64_t count() const { return batch * down.output * across.output * channels; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const ImageElement at(index, down.output, across.output, channels);
    const int64_t plane = at.item * x.steps[0] + at.channel * x.steps[1];
    float total = mode == Mode::kMax ? -kFloatInfinity : 0;
    int64_t winner = -1;
    int64_t taps = 0;
    for (int64_t r = 0; r < down.taps; ++r) {
      const int64_t row = down.position(at.row, r);
      for (int64_t s = 0; s < across.taps; ++s) {
        const int64_t column = across.position(at.column, s);
        if (!down.contains(row) || !across.contains(column)) {
          const bool is_padding = row < down.input + down.pad_end && column < across.input + across.pad_end;
          if (mode == Mode::kAverageWithPadding && is_padding) ++taps;
          continue;
        }
        const float value = x.real(plane + row * x.steps[2] + column * x.steps[3]);
        if (winner < 0 || (!is_nan(total) && !(value <= total))) winner = row * across.input + column;
        total = mode == Mode::kMax ? larger(total, value) : total + value;
        ++taps;
      }
    }
    if (winners.data) winners.at<int64_t>(index) = winner;
    if (result.data) result.set_real(index, mode == Mode::kMax || taps == 0 ? total : total / static_cast<float>(taps));
  }
};

/// Each element of the input gathers from the windows that it has won, so no sum depends on the order of threads.
struct MaxPoolGradient : PoolWindow {
  Array winners;  ///< All three are dense NHWC.
  Array gradient;
  Array result;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return batch * down.input * across.input * channels; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const ImageElement at(index, down.input, across.input, channels);
    float sum = 0;
    for (int64_t r = 0, row = 0; r < down.taps; ++r) {
      if (!find_output(down, at.row, r, row)) continue;
      for (int64_t s = 0, column = 0; s < across.taps; ++s) {
        if (!find_output(across, at.column, s, column)) continue;
        const int64_t window = ((at.item * down.output + row) * across.output + column) * channels + at.channel;
        if (winners.at<int64_t>(window) == at.row * across.input + at.column) sum += gradient.real(window);
      }
    }
    result.set_real(index, sum);
  }
};

}  // namespace ferrule::cuda
