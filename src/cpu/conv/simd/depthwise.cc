#include "cpu/common/simd/kernels.h"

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
HWY_INLINE void store_sums(const DepthwiseRow& row, int64_t x, int64_t count, int64_t channel, Lanes lanes,
                           Vec (&sums)[kPixels]) {
  float* target = row.output.data + x * row.output.stride + channel;
  FERRULE_UNROLL for (int p = 0; p < kPixels; ++p, step(target, row.output.stride)) {
    if (p < count) lanes.store(clamped(sums[p], row.clamp.low, row.clamp.high), target);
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
  store_sums(row, x, row.output_width - x, channel, lanes, sums);
}

// Loads each input once and adds it to every output whose window holds it. Only the outermost `kTaps / 2` columns on
// each side may lie in the padding: `left` and `right` say how many do.
template <int kTaps, int kStride>
HWY_INLINE void convolve_sliding(const DepthwiseRow& row, int64_t x, int64_t channel, int64_t left, int64_t right) {
  constexpr int kColumns = (kPixels - 1) * kStride + kTaps;
  Vec sums[kPixels];
  start_sums(row, channel, Whole(), sums);
  const int64_t first = (x * kStride - row.pad) * row.input_pixel_stride + channel;
  const float* weight = row.weights + channel;
  for (int64_t y = 0; y < row.kernel_rows; ++y) {
    Vec weights[kTaps];
    FERRULE_UNROLL for (int tap = 0; tap < kTaps; ++tap, step(weight, row.weight_stride)) weights[tap] =
        Whole::load(weight);
    if (HWY_UNLIKELY(row.inputs[y] == nullptr)) continue;
    const float* input = row.inputs[y] + first;
    FERRULE_UNROLL for (int column = 0; column < kColumns; ++column, step(input, row.input_pixel_stride)) {
      const int from_end = kColumns - 1 - column;
      if ((column < kTaps / 2 && HWY_UNLIKELY(column < left)) ||
          (from_end < kTaps / 2 && HWY_UNLIKELY(from_end < right)))
        continue;
      const Vec value = Whole::load(input);
      FERRULE_UNROLL for (int p = 0; p < kPixels; ++p) {
        const int tap = column - p * kStride;
        if (tap >= 0 && tap < kTaps) accumulate(sums[p], value, weights[tap]);
      }
    }
  }
  store_sums(row, x, kPixels, channel, Whole(), sums);
}

// The columns by which the window of the last of `outputs` pixels passes the end of the row.
HWY_INLINE int64_t overhang(const DepthwiseRow& row, int64_t outputs) {
  return (outputs - 1) * row.stride - row.pad + row.taps - row.input_width;
}

// Rows come by value, so that the compiler knows that no store changes them.
template <int kTaps, int kStride>
HWY_NOINLINE void convolve_common_row(const DepthwiseRow row) {
  for (int64_t next = 0; next < row.output_width; next += kPixels) {
    const int64_t x = smaller(next, row.output_width - kPixels);  // The last block may do some pixels again.
    for (int64_t channel = 0; channel + kLanes <= row.channels; channel += kLanes) {
      convolve_sliding<kTaps, kStride>(row, x, channel, row.pad - x * kStride, overhang(row, x + kPixels));
    }
  }
}

HWY_NOINLINE void convolve_any_row(const DepthwiseRow row, int64_t first_channel) {
  for (int64_t x = 0; x < row.output_width; x += kPixels) {
    for_each_vector(row.channels - first_channel,
                    [&](int64_t i, auto lanes) FERRULE_INLINED { convolve_any(row, x, first_channel + i, lanes); });
  }
}

// Returns false if the window is not one of the common ones.
HWY_INLINE bool convolve_if_common(const DepthwiseRow& row) {
  if (row.dilation != 1 || row.output_width < kPixels || row.pad > row.taps / 2) return false;
  if (overhang(row, row.output_width) > row.taps / 2) return false;
  const auto attempt = [&]<int kTaps, int kStride>() {
    if (row.taps == kTaps && row.stride == kStride) convolve_common_row<kTaps, kStride>(row);
    return row.taps == kTaps && row.stride == kStride;
  };
  return attempt.operator()<3, 1>() || attempt.operator()<3, 2>() || attempt.operator()<5, 1>() ||
         attempt.operator()<5, 2>() || attempt.operator()<7, 1>();
}

}  // namespace

void depthwise(const DepthwiseRow& row) {
  const int64_t done = convolve_if_common(row) ? row.channels - row.channels % kLanes : 0;
  if (done < row.channels) convolve_any_row(row, done);
}

}  // namespace ferrule::cpu::FERRULE_ISA
