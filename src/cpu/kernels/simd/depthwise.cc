#include "cpu/kernels/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Output pixels that are summed at once. With a row of up to 7 weights and an input, that fills 16 registers.
constexpr int kPixels = 7;

template <class Lanes>
HWY_INLINE void start_sums(const DepthwiseRow& row, int64_t channel, Lanes lanes, Vec (&sums)[kPixels]) {
  const Vec bias = row.bias ? lanes.load(row.bias + channel) : zero();
  FERRULE_UNROLL for (Vec& sum : sums) sum = bias;
}

template <class Lanes>
HWY_INLINE void store_sums(const DepthwiseRow& row, int64_t x, int64_t channel, Lanes lanes, Vec (&sums)[kPixels]) {
  float* target = row.output.data + x * row.output.stride + channel;
  FERRULE_UNROLL for (int p = 0; p < kPixels; ++p, target += row.output.stride) {
    if (x + p < row.output_width) lanes.store(clamped(sums[p], row.clamp.low, row.clamp.high), target);
  }
}

template <class Lanes>
HWY_INLINE void convolve_any(const DepthwiseRow& row, int64_t x, int64_t channel, Lanes lanes) {
  Vec sums[kPixels];
  start_sums(row, channel, lanes, sums);
  for (int64_t y = 0; y < row.kernel_rows; ++y) {
    if (row.inputs[y] == nullptr) continue;
    for (int64_t tap = 0; tap < row.taps; ++tap) {
      const Vec weight = lanes.load(row.weights + (y * row.taps + tap) * row.weight_stride + channel);
      int64_t column = x * row.stride - row.pad + tap * row.dilation;
      FERRULE_UNROLL for (int p = 0; p < kPixels; ++p, column += row.stride) {
        if (column < 0 || column >= row.input_width) continue;
        sums[p] = hn::MulAdd(lanes.load(row.inputs[y] + column * row.input_pixel_stride + channel), weight, sums[p]);
      }
    }
  }
  store_sums(row, x, channel, lanes, sums);
}

// Loads each input once and adds it to every output whose window holds it. `inside` has a bit for each input column.
template <int kTaps, int kStride>
HWY_INLINE void convolve_sliding(const DepthwiseRow& row, int64_t x, int64_t channel, uint32_t inside) {
  constexpr int kColumns = (kPixels - 1) * kStride + kTaps;
  Vec sums[kPixels];
  start_sums(row, channel, Whole(), sums);
  const int64_t first = (x * kStride - row.pad) * row.input_pixel_stride + channel;
  for (int64_t y = 0; y < row.kernel_rows; ++y) {
    const float* const input = row.inputs[y];
    if (input == nullptr) continue;
    Vec weights[kTaps];
    FERRULE_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
      weights[tap] = Whole::load(row.weights + (y * kTaps + tap) * row.weight_stride + channel);
    }
    int64_t offset = first;
    FERRULE_UNROLL for (int column = 0; column < kColumns; ++column, offset += row.input_pixel_stride) {
      if (HWY_UNLIKELY((inside & (1U << column)) == 0)) continue;
      const Vec value = Whole::load(input + offset);
      FERRULE_UNROLL for (int p = 0; p < kPixels; ++p) {
        const int tap = column - p * kStride;
        if (tap >= 0 && tap < kTaps) sums[p] = hn::MulAdd(value, weights[tap], sums[p]);
      }
    }
  }
  store_sums(row, x, channel, Whole(), sums);
}

HWY_NOINLINE void convolve_ragged_channels(const DepthwiseRow& row, int64_t x, int64_t channel) {
  convolve_any(row, x, channel, Partial{row.channels - channel});
}

// Rows come by value, so that the compiler knows that no store changes them. A `kTaps` of 0 means any window.
template <int kTaps, int kStride>
HWY_NOINLINE void convolve_row(const DepthwiseRow row) {
  for (int64_t x = 0; x < row.output_width; x += kPixels) {
    const auto columns_before = [&](int64_t limit) {
      const int64_t count = limit - (x * kStride - row.pad);
      return count <= 0 ? 0U : (1U << smaller(count, 31)) - 1;
    };
    const uint32_t inside = columns_before(row.input_width) & ~columns_before(0);
    int64_t channel = 0;
    for (; channel + kLanes <= row.channels; channel += kLanes) {
      if constexpr (kTaps == 0) {
        convolve_any(row, x, channel, Whole());
      } else {
        convolve_sliding<kTaps, kStride>(row, x, channel, inside);
      }
    }
    if (channel < row.channels) convolve_ragged_channels(DepthwiseRow(row), x, channel);
  }
}

}  // namespace

void depthwise(const DepthwiseRow& row) {
  const auto is = [&](int taps, int stride) { return row.taps == taps && row.stride == stride && row.dilation == 1; };
  if (is(3, 1)) return convolve_row<3, 1>(row);
  if (is(3, 2)) return convolve_row<3, 2>(row);
  if (is(5, 1)) return convolve_row<5, 1>(row);
  if (is(5, 2)) return convolve_row<5, 2>(row);
  if (is(7, 1)) return convolve_row<7, 1>(row);
  convolve_row<0, 0>(row);
}

}  // namespace ferrule::cpu::FERRULE_ISA
