#include "cpu/reduce/pooling.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/integer_math.h"
#include "cpu/gemm/packing.h"

namespace ferrule::cpu {
namespace {

// The last window may reach beyond the padding, and those taps never count.
int64_t taps_within_padding(const WindowAxis& axis, int64_t output_index) {
  return std::min(axis.taps, ceil_div(axis.input + axis.pad_end - axis.position(output_index, 0), axis.dilation));
}

int64_t taps_that_count(const WindowAxis& axis, int64_t output_index, Pooling::Kind kind) {
  if (kind == Pooling::Kind::kAverageCountingPadding) return taps_within_padding(axis, output_index);
  const int64_t first = axis.position(output_index, 0);
  const auto taps_before = [&](int64_t position) {
    return position <= first ? 0 : std::min(ceil_div(position - first, axis.dilation), axis.taps);
  };
  return taps_before(axis.input) - taps_before(0);
}

}  // namespace

double Pooling::cycles(const SimdKernels& simd) const {
  const auto vectors = static_cast<double>(ceil_div(channels_, simd.lanes));
  return static_cast<double>(window_.output_pixels()) * (15 + static_cast<double>(window_.taps()) * (2.5 + vectors));
}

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

double PlanarPooling::cycles(const SimdKernels& simd) const {
  const double vectors =
      windows_.floats_in_runs() / static_cast<double>(simd.lanes) * static_cast<double>(windows_.window().taps());
  return static_cast<double>(channels_) *
         (windows_.cycles_to_stage() + 1.5 * vectors + windows_.cycles_to_write_a_plane());
}

size_t PlanarPooling::scratch_bytes() const {
  return windows_.scratch_bytes() + static_cast<size_t>(windows_.longest_run() + windows_.pitch()) * sizeof(float);
}

void PlanarPooling::write_averages(const SimdKernels& simd, const PlanarWindows::Tile& tile, const float* sums,
                                   float* factors, MutableRows target) const {
  const WindowAxis& across = windows_.window().across();
  const int64_t layers = taps_that_count(windows_.window().axes[0], tile.layer, kind_);
  for (int64_t row = 0, last_above = -1; row < tile.rows.size(); ++row) {
    const int64_t above = layers * taps_that_count(windows_.window().axes[1], tile.rows.begin + row, kind_);
    if (std::exchange(last_above, above) != above) {
      // Only the windows at the ends of a row can be cut short.
      const auto factor_of = [&](int64_t taps) { return 1 / static_cast<float>(std::max<int64_t>(above * taps, 1)); };
      const auto is_cut_short = [&](int64_t x) {
        factors[x - tile.cols.begin] = factor_of(taps_that_count(across, x, kind_));
        return across.position(x, 0) < 0 || across.position(x, across.taps - 1) >= across.input;
      };
      std::fill_n(factors, tile.cols.size(), factor_of(across.taps));
      for (int64_t x = tile.cols.begin; x < tile.cols.end && is_cut_short(x);) ++x;
      for (int64_t x = tile.cols.end - 1; x >= tile.cols.begin && is_cut_short(x);) --x;
    }
    simd.pointwise({.opcode = Opcode::kMul,
                    .rows = 1,
                    .cols = tile.cols.size(),
                    .arguments = {{sums + row * windows_.pitch()}, {factors}},
                    .result = {target.data + row * target.stride}});
  }
}

void PlanarPooling::run(const Cores& cores, const float* input, MutableRows output) const {
  const bool is_max = kind_ == Pooling::Kind::kMax;
  const int64_t tiles = windows_.tile_count();
  const int64_t taps = windows_.window().taps();
  const int64_t grain = grain_for(windows_.longest_run() * (2 + taps / 4));
  cores.threads.for_ranges(channels_ * tiles, grain, [&](int64_t begin, int64_t end, int worker) {
    std::byte* const scratch = cores.scratch<std::byte>(worker);
    auto* const results = reinterpret_cast<float*>(scratch + windows_.scratch_bytes());
    for (int64_t task = begin; task < end; ++task) {
      const PlanarWindows::Tile tile = windows_.tile_at(task % tiles);
      const float* const* runs =
          windows_.stage(input + task / tiles * channel_stride_, 0, tile, is_max ? -kInfinity : 0, scratch);
      cores.simd.reduce_scattered(is_max ? Reduction::kMax : Reduction::kSum, runs, taps, windows_.run_length(tile), 1,
                                  results);
      const int64_t row = windows_.first_output_row(tile, task / tiles, channels_);
      const MutableRows target{output.data + row * output.stride + tile.cols.begin, output.stride};
      is_max ? copy_rows(cores.simd, {results, windows_.pitch()}, tile.rows.size(), tile.cols.size(), target)
             : write_averages(cores.simd, tile, results, results + windows_.longest_run(), target);
    }
  });
}

}  // namespace ferrule::cpu
