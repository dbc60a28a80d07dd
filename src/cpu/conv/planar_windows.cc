#include "cpu/conv/planar_windows.h"

#include <algorithm>
#include <numeric>

#include "core/integer_math.h"

namespace ferrule::cpu {
namespace {

// The staged input should stay in the second-level cache, and the results of a tile in the first.
constexpr int64_t kStagedFloats = 64 << 10;
constexpr int64_t kMostStagedFloats = 4 * kStagedFloats;
constexpr int64_t kPixelsPerTile = 2048;
// Tiles of a tall image are kept narrow, so that they can be tall beside the rows that they share with the next.
constexpr int64_t kLeastTileRows = 8;

template <int64_t kStep>
void copy_every(const float* source, int64_t count, float* target) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) target[i] = source[i * kStep];
}

}  // namespace

PlanarWindows::Phases::Phases(const WindowAxis& axis)
    : spacing(std::gcd(axis.dilation, axis.stride)),
      count(std::min(axis.stride / spacing, (axis.taps - 1) * axis.dilation / spacing + 1)),
      reach((axis.taps - 1) * axis.dilation / axis.stride) {}

PlanarWindows::PlanarWindows(const ImageWindow& window, int64_t channels)
    : window_(window), channels_(channels), down_(window.axes[1]), across_(window.axes[2]) {
  const int64_t height = window.axes[1].output;
  const int64_t width = window.axes[2].output;
  const int64_t plane = kStagedFloats / channels / window.axes[0].taps / down_.count / across_.count;
  const int64_t least_rows = std::min(height, kLeastTileRows);
  const int64_t widest = std::min(plane / (least_rows + down_.reach) - across_.reach, kPixelsPerTile / least_rows);
  col_parts_ = ceil_div(width, std::max(widest, 4 * kMaxLanes));
  pitch_ = ceil_div(width, col_parts_) + across_.reach;
  row_parts_ = ceil_div(height, std::max<int64_t>(std::min(plane / pitch_ - down_.reach, kPixelsPerTile / pitch_), 1));
  tile_rows_ = ceil_div(height, row_parts_);
}

int64_t PlanarWindows::tile_count() const { return window_.batch * window_.axes[0].output * row_parts_ * col_parts_; }

PlanarWindows::Tile PlanarWindows::tile_at(int64_t index) const {
  const int64_t layer = index / col_parts_ / row_parts_;
  return {layer / window_.axes[0].output, layer % window_.axes[0].output,
          part_of(window_.axes[1].output, row_parts_, index / col_parts_ % row_parts_),
          part_of(window_.axes[2].output, col_parts_, index % col_parts_)};
}

int64_t PlanarWindows::first_output_row(const Tile& tile, int64_t channel, int64_t channels) const {
  return ((tile.image * channels + channel) * window_.axes[0].output + tile.layer) * window_.axes[1].output +
         tile.rows.begin;
}

double PlanarWindows::cycles_to_stage() const {
  // In doubles, since a window may be absurdly dilated.
  double rows = static_cast<double>(channels_) * static_cast<double>(tile_rows_ + down_.reach);
  for (const int64_t factor : {window_.axes[0].taps, down_.count, across_.count}) rows *= static_cast<double>(factor);
  const auto pitch = static_cast<double>(pitch_);
  if (rows * pitch > kMostStagedFloats) return kInfinity;
  const double each_row = 25 + pitch * (window_.across().stride == 1 ? 0.2 : window_.across().stride == 2 ? 0.5 : 1.0);
  return static_cast<double>(tile_count()) *
         (200 + rows * each_row + static_cast<double>(2 * channels_ * window_.taps()));
}

double PlanarWindows::cycles_to_write_a_plane() const {
  return static_cast<double>(tile_count() * tile_rows_) * (8 + 0.3 * static_cast<double>(pitch_));
}

size_t PlanarWindows::scratch_bytes() const {
  Carver carver(nullptr);
  carver.take<const float*>(channels_ * window_.taps());
  carver.take<float>(plane_count() * plane_size() + kMaxLanes);
  return carver.bytes();
}

void PlanarWindows::stage_plane(const float* source, int64_t top, int64_t left, int64_t rows, float padding,
                                float* plane) const {
  const WindowAxis& down = window_.axes[1];
  const WindowAxis& across = window_.across();
  const int64_t stride = across.stride;
  const int64_t begin = std::min(left >= 0 ? 0 : ceil_div(-left, stride), pitch_);
  const int64_t end = std::clamp(left >= across.input ? 0 : ceil_div(across.input - left, stride), begin, pitch_);
  for (int64_t row = 0, y = top; row < rows; ++row, y += down.stride, plane += pitch_) {
    if (source == nullptr || !down.contains(y) || begin == end) {
      std::fill_n(plane, pitch_, padding);
      continue;
    }
    const float* const first = source + y * window_.strides[1] + (left + begin * stride);
    std::fill_n(plane, begin, padding);
    if (stride == 1) std::copy_n(first, end - begin, plane + begin);
    if (stride == 2) copy_every<2>(first, end - begin, plane + begin);
    for (int64_t i = 0; stride > 2 && i < end - begin; ++i) plane[begin + i] = first[i * stride];
    std::fill(plane + end, plane + pitch_, padding);
  }
  // What is read past the last run is discarded, but stale subnormal numbers would make it slow.
  std::fill_n(plane, kMaxLanes, 0.0F);
}

const float* const* PlanarWindows::stage(const float* input, int64_t channel_stride, const Tile& tile, float padding,
                                         std::byte* scratch) const {
  const auto& [deep, down, across] = window_.axes;
  Carver carver(scratch);
  const float** const runs = carver.take<const float*>(channels_ * window_.taps());
  float* planes = carver.take<float>(0);
  const int64_t phases = down_.count * across_.count;
  const int64_t taps = down.taps * across.taps;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t y = tap / across.taps * down.dilation;
    const int64_t x = tap % across.taps * across.dilation;
    const int64_t phase = y % down.stride / down_.spacing * across_.count + x % across.stride / across_.spacing;
    runs[tap] = planes + phase * plane_size() + y / down.stride * pitch_ + x / across.stride;
  }
  for (int64_t i = taps; i < channels_ * window_.taps(); ++i) runs[i] = runs[i - taps] + phases * plane_size();

  input += tile.image * window_.batch_stride;
  for (int64_t slice = 0; slice < channels_ * deep.taps; ++slice) {
    const int64_t z = deep.position(tile.layer, slice % deep.taps);
    const float* const source =
        deep.contains(z) ? input + slice / deep.taps * channel_stride + z * window_.strides[0] : nullptr;
    for (int64_t phase = 0; phase < phases; ++phase, planes += plane_size()) {
      stage_plane(source, down.position(tile.rows.begin, 0) + phase / across_.count * down_.spacing,
                  across.position(tile.cols.begin, 0) + phase % across_.count * across_.spacing,
                  tile.rows.size() + down_.reach, padding, planes);
    }
  }
  return runs;
}

}  // namespace ferrule::cpu
