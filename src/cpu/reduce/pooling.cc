#include "cpu/reduce/pooling.h"

#include <algorithm>
#include <span>

#include "core/integer_math.h"

namespace ferrule::cpu {
namespace {

// The last window may reach beyond the padding, and those taps never count.
int64_t taps_within_padding(const WindowAxis& axis, int64_t output_index) {
  return std::min(axis.taps, ceil_div(axis.input + axis.pad_end - axis.position(output_index, 0), axis.dilation));
}

}  // namespace

void Pooling::run(const Cores& cores, const float* input, MutableRows output) const {
  const int64_t grain = grain_for(window_.across().output * channels_ * window_.taps() / 2);
  cores.threads.for_ranges(window_.output_rows(), grain, [&](int64_t begin, int64_t end, int worker) {
    const auto& [deep, down, across] = window_.axes;
    const std::span rows(cores.scratch<const float*>(worker), static_cast<size_t>(window_.taps_above()));
    const float** const pixels = rows.data() + rows.size();
    for (int64_t row = begin; row < end; ++row) {
      window_.find_input_rows(input, row, rows.data());
      const int64_t padded_rows =
          taps_within_padding(deep, row / down.output % deep.output) * taps_within_padding(down, row % down.output);
      for (int64_t x = 0; x < across.output; ++x) {
        int64_t count = 0;
        for (const float* const input_row : rows) {
          for (int64_t tap = 0; input_row && tap < across.taps; ++tap) {
            const int64_t column = across.position(x, tap);
            if (across.contains(column)) pixels[count++] = input_row + column * window_.strides[2];
          }
        }
        int64_t divisor = 1;
        if (kind_ == Kind::kAverage) divisor = std::max<int64_t>(count, 1);
        if (kind_ == Kind::kAverageCountingPadding) divisor = padded_rows * taps_within_padding(across, x);
        cores.simd.reduce_scattered(kind_ == Kind::kMax ? Reduction::kMax : Reduction::kSum, pixels, count, channels_,
                                    1.0F / static_cast<float>(divisor),
                                    output.data + (row * across.output + x) * output.stride);
      }
    }
  });
}

}  // namespace ferrule::cpu
