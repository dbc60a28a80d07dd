// Where RoiAlign and MaxRoiPool read an image. Their kernels and their gradients share it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "core/check.h"
#include "graph/attributes.h"
#include "ops/scalar_math.h"

namespace ferrule {

struct RoiAlignAttributes {
  enum class Coordinates : uint8_t { kHalfPixel, kOutputHalfPixel };
  enum class Mode : uint8_t { kAverage, kMax };

  void read(AttributeReader& read) {
    read("coordinate_transformation_mode", coordinates, {"half_pixel", "output_half_pixel"});
    read("mode", mode, {"avg", "max"});
    read.count("output_height", height);
    read.count("output_width", width);
    read("sampling_ratio", samples);
    read("spatial_scale", scale);
  }

  Coordinates coordinates = Coordinates::kHalfPixel;
  Mode mode = Mode::kAverage;
  int64_t height = 1;
  int64_t width = 1;
  int64_t samples = 0;  ///< On each axis of a bin. 0 stands for one to a pixel.
  float scale = 1;
};

struct MaxRoiPoolAttributes {
  void read(AttributeReader& read) {
    read("pooled_shape", bins);
    read("spatial_scale", scale);
  }

  std::span<const int64_t> bins;
  float scale = 1;
};

template <class T>
T scaled_coordinate(T coordinate, float scale) {
  constexpr double kLargest = 0x1p24;  // So that none overflows an integer.
  check(std::abs(coordinate * scale) < kLargest, "a region has the coordinate {}", coordinate);
  return coordinate * scale;
}

inline int64_t checked_image(const Tensor& images, int64_t region, int64_t image) {
  check(image >= 0 && image < images.dim(0), "region {} is in image {}, but there are {}", region, image,
        images.dim(0));
  return image;
}

/// The four pixels that a sample of RoiAlign lies between, by their offsets in a plane.
template <class T>
struct BilinearSample {
  std::array<int64_t, 4> pixels{};
  std::array<T, 4> weights{};
};

/// How RoiAlign divides one region into bins, and those into samples.
template <class T>
class AlignedRegion {
 public:
  AlignedRegion(const RoiAlignAttributes& settings, const Shape& images, const T* corners)
      : down_(settings, corners[1], corners[3], settings.height, images[2]),
        across_(settings, corners[0], corners[2], settings.width, images[3]) {}

  int64_t samples_in_a_bin() const { return down_.samples * across_.samples; }

  /// Nothing if it falls outside the image.
  std::optional<BilinearSample<T>> sample(int64_t bin, int64_t index) const {
    const T row = down_.position(bin / across_.bins, index / across_.samples);
    const T column = across_.position(bin % across_.bins, index % across_.samples);
    if (!down_.reaches(row) || !across_.reaches(column)) return std::nullopt;
    const auto [rows, row_weights] = down_.neighbours(row);
    const auto [columns, column_weights] = across_.neighbours(column);
    BilinearSample<T> result;
    for (size_t k = 0; k < 4; ++k) {
      result.pixels[k] = rows[k / 2] * across_.size + columns[k % 2];
      result.weights[k] = row_weights[k / 2] * column_weights[k % 2];
    }
    return result;
  }

 private:
  struct Axis {
    Axis(const RoiAlignAttributes& settings, T first, T last, int64_t bins, int64_t size) : bins(bins), size(size) {
      const bool half_pixel = settings.coordinates == RoiAlignAttributes::Coordinates::kHalfPixel;
      const T low = scaled_coordinate(first, settings.scale);
      const T length = scaled_coordinate(last, settings.scale) - low;
      start = half_pixel ? low - T(0.5) : low;
      bin_size = (half_pixel ? length : std::max<T>(length, 1)) / static_cast<T>(bins);
      samples = settings.samples > 0 ? settings.samples : std::max<int64_t>(std::ceil(bin_size), 0);
    }

    T position(int64_t bin, int64_t sample) const {
      return start + static_cast<T>(bin) * bin_size +
             (static_cast<T>(sample) + T(0.5)) * bin_size / static_cast<T>(samples);
    }
    bool reaches(T position) const { return size > 0 && position >= -1 && position <= static_cast<T>(size); }
    std::pair<std::array<int64_t, 2>, std::array<T, 2>> neighbours(T position) const {
      position = std::clamp<T>(position, 0, static_cast<T>(size - 1));
      const int64_t low = std::min(static_cast<int64_t>(position), size - 1);
      const T fraction = position - static_cast<T>(low);
      return {{low, std::min(low + 1, size - 1)}, {1 - fraction, fraction}};
    }

    int64_t bins;
    int64_t size;
    T start;
    T bin_size;
    int64_t samples;
  };

  Axis down_;
  Axis across_;
};

/// The offset in `plane` of the greatest pixel in one bin of MaxRoiPool, or -1 if the bin is empty.
template <class T>
int64_t greatest_in_bin(const MaxRoiPoolAttributes& settings, const Shape& images, const T* plane, const T* corners,
                        int64_t bin) {
  // The pixels on one axis, as [first, last). The corners list x before y.
  const auto pixels = [&](size_t axis, int64_t index) {
    const auto corner = [&](size_t i) { return std::lround(scaled_coordinate(corners[i - axis], settings.scale)); };
    const int64_t length = std::max<int64_t>(corner(3) - corner(1) + 1, 1);
    const int64_t bins = settings.bins[axis];
    const auto clamped = [&](int64_t offset) { return std::clamp<int64_t>(corner(1) + offset, 0, images[2 + axis]); };
    return std::pair(clamped(index * length / bins), clamped(((index + 1) * length + bins - 1) / bins));
  };
  const auto [top, bottom] = pixels(0, bin / settings.bins[1]);
  const auto [left, right] = pixels(1, bin % settings.bins[1]);
  int64_t greatest = -1;
  for (int64_t row = top; row < bottom; ++row) {
    for (int64_t offset = row * images[3] + left; offset < row * images[3] + right; ++offset) {
      if (greatest < 0 || sorts_before(plane[greatest], plane[offset])) greatest = offset;
    }
  }
  return greatest;
}

}  // namespace ferrule
