// Operators on boxes in images.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

// An interval on one axis.
struct Span {
  float low;
  float high;

  float length() const { return high - low; }
  float overlap(const Span& other) const {
    return std::max(std::min(high, other.high) - std::max(low, other.low), 0.0F);
  }
};

struct Box {
  Box(const float* values, bool centered) {
    for (size_t i = 0; i < sides.size(); ++i) {
      const float a = values[i];
      const float b = values[i + 2];
      sides[i] = centered ? Span{a - b / 2, a + b / 2} : Span{std::min(a, b), std::max(a, b)};
    }
  }

  float area() const { return sides[0].length() * sides[1].length(); }
  float intersection_over_union(const Box& other) const {
    const float shared = sides[0].overlap(other.sides[0]) * sides[1].overlap(other.sides[1]);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<Span, 2> sides{};
};

void suppression_rule(ShapeContext& context) { context.output() = {.type = DataType::kInt64, .shape = Dims{Dim(), 3}}; }

struct Candidate {
  float score;
  int64_t index;

  // Of equal scores, the earlier is the better.
  friend bool operator<(const Candidate& a, const Candidate& b) {
    return sorts_before(a.score, b.score) || (!sorts_before(b.score, a.score) && a.index > b.index);
  }
};

void suppression_kernel(KernelContext& context) {
  const Tensor& boxes = context.input(0);
  const Tensor& scores = context.input(1);
  check(scores.rank() == 3 && boxes.shape() == Shape{scores.dim(0), scores.dim(2), 4},
        "boxes of shape {} do not fit scores of shape {}", boxes.shape(), scores.shape());
  const auto is_given = [&](size_t index) { return context.has_input(index) && context.input(index).size() > 0; };
  const int64_t most = is_given(2) ? to_int(context.input(2)) : 0;
  const double most_overlap = is_given(3) ? to_double(context.input(3)) : 0;
  const std::optional<double> least_score = is_given(4) ? std::optional(to_double(context.input(4))) : std::nullopt;
  const bool centered = context.attributes().flag("center_point_box");
  const int64_t classes = scores.dim(1);
  const int64_t count = scores.dim(2);
  std::vector<std::vector<int64_t>> chosen(count > 0 ? scores.dim(0) * classes : 0);
  const WorkerScratch<Candidate> rooms(context, count);
  for_each_item(context, std::ssize(chosen), 4 * count, [&](int64_t row, int worker) {
    const float* const score = scores.values<float>().data() + row * count;
    const std::span<Candidate> room = rooms[worker];
    auto end = room.begin();
    for (int64_t i = 0; i < count; ++i) {
      *end = {score[i], i};
      end += !least_score || score[i] > *least_score ? 1 : 0;
    }
    // Mostly few are looked at, so the rest need no order.
    std::make_heap(room.begin(), end);
    for (std::vector<Box> kept; end != room.begin() && std::ssize(kept) < most; std::pop_heap(room.begin(), end--)) {
      const Box box(&boxes.values<float>()[(row / classes * count + room[0].index) * 4], centered);
      if (std::ranges::any_of(kept,
                              [&](const Box& other) { return box.intersection_over_union(other) > most_overlap; }))
        continue;
      kept.push_back(box);
      chosen[row].push_back(room[0].index);
    }
  });
  std::vector<int64_t> selected;
  for (int64_t row = 0; row < std::ssize(chosen); ++row) {
    for (const int64_t index : chosen[row]) selected.insert(selected.end(), {row / classes, row % classes, index});
  }
  context.set_output(0, Tensor::of({std::ssize(selected) / 3, 3}, selected));
}

// Coordinates beyond this are refused, so that none overflows an integer.
constexpr double kLargestCoordinate = 0x1p24;

template <class T>
T scaled_coordinate(T coordinate, float scale) {
  check(std::abs(coordinate * scale) < kLargestCoordinate, "a region has the coordinate {}", coordinate);
  return coordinate * scale;
}

int64_t checked_image(const Tensor& images, int64_t region, int64_t image) {
  check(image >= 0 && image < images.dim(0), "region {} is in image {}, but there are {}", region, image,
        images.dim(0));
  return image;
}

// Calls `pool(image, region, output)` for each channel of each region. `image_of(region)` gives its batch index.
template <class T, class Pool>
void for_each_region(KernelContext& context, FunctionRef<int64_t(int64_t)> image_of, Pool pool) {
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  T* const result = y.mutable_values<T>().data();
  for_each_item(context, y.dim(0) * y.dim(1), y.strides()[1], [&](int64_t item, int /*worker*/) {
    const int64_t region = item / y.dim(1);
    const int64_t image = checked_image(x, region, image_of(region));
    pool(x.values<T>().data() + image * x.strides()[0] + item % y.dim(1) * x.strides()[1], region,
         result + item * y.strides()[1]);
  });
}

void roi_align_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1});
  require_type(context, 2, {DataType::kInt64});
  const Dims& x = context.shape(0, 4);
  const Dim regions = context.input(1).dim(0);
  require_shape(context, 1, {regions, 4}, "the regions");
  require_shape(context, 2, {regions}, "the batch indices");
  context.set_shape(0, {regions, x[1], count_attribute(context.attributes(), "output_height", 1),
                        count_attribute(context.attributes(), "output_width", 1)});
}

// The two pixels on one axis that a sample of RoiAlign lies between.
template <class T>
struct Neighbours {
  Neighbours(T position, int64_t size) : inside(size > 0 && position >= -1 && position <= static_cast<T>(size)) {
    if (!inside) return;
    position = std::clamp<T>(position, 0, static_cast<T>(size - 1));
    const int64_t low = std::min(static_cast<int64_t>(position), size - 1);
    pixels = {low, std::min(low + 1, size - 1)};
    weights = {1 - (position - static_cast<T>(low)), position - static_cast<T>(low)};
  }

  bool inside;
  std::array<int64_t, 2> pixels{};
  std::array<T, 2> weights{};
};

// How the bins of a region, and the samples in each bin, divide one axis.
template <class T>
struct BinAxis {
  BinAxis(T low, T high, int64_t bins, int64_t stated_samples, bool half_pixel)
      : start(half_pixel ? low - T(0.5) : low),
        bin_size((half_pixel ? high - low : std::max<T>(high - low, 1)) / static_cast<T>(bins)),
        samples(stated_samples > 0 ? stated_samples : std::max<int64_t>(std::ceil(bin_size), 0)) {}

  T position(int64_t bin, int64_t sample) const {
    return start + static_cast<T>(bin) * bin_size +
           (static_cast<T>(sample) + T(0.5)) * bin_size / static_cast<T>(samples);
  }

  T start;
  T bin_size;
  int64_t samples;
};

// The maximum is taken over the weighted corners, not over their sums.
template <class T, class Step>
void take_sample(std::array<const T*, 4> pixels, std::array<T, 4> weights, Step channel_step, bool maximum,
                 std::span<double> totals) {
  const auto term = [&](size_t corner, size_t channel) {
    return weights[corner] * pixels[corner][channel * channel_step];
  };
  double* const to = totals.data();
  if (maximum) {
    for (size_t c = 0; c < totals.size(); ++c)
      to[c] = kLarger(to[c], double{kLarger(kLarger(term(0, c), term(1, c)), kLarger(term(2, c), term(3, c)))});
    return;
  }
#pragma omp simd
  for (size_t c = 0; c < totals.size(); ++c) to[c] += (term(0, c) + term(1, c)) + (term(2, c) + term(3, c));
}

template <class T>
void roi_align(KernelContext& context) {
  const Attributes& attributes = context.attributes();
  const bool half_pixel = attributes.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const bool maximum = attributes.choice("mode", {"avg", "max"}) == 1;
  const float scale = attributes.real("spatial_scale", 1);
  const int64_t samples = attributes.integer("sampling_ratio", 0);
  check(samples >= 0 && samples <= INT16_MAX, "attribute 'sampling_ratio' is out of range: {}", samples);
  const Tensor& x = context.input(0);
  const Shape& bins = context.output().shape();
  const int64_t channels = x.dim(1);
  const int64_t area = bins[2] * bins[3];
  // A sample is placed once for all channels. With enough samples, it pays to have those side by side.
  constexpr int64_t kPixelsReadForABin = 16;
  const bool has_channels_last = bins[0] * area > x.dim(0) * x.strides()[1] / kPixelsReadForABin;
  Tensor images = has_channels_last ? context.scratch_tensor(x.type(), x.shape()) : x;
  if (has_channels_last) copy_permuted(x, x.shape(), {0, 2, 3, 1}, images);
  const int64_t pixel_step = has_channels_last ? channels : 1;
  T* const results = context.output().mutable_values<T>().data();
  const WorkerScratch<double> scratch(context, channels);

  for_each_item(context, bins[0], area * channels * kPixelsReadForABin, [&](int64_t region, int worker) {
    const T* const image = images.values<T>().data() +
                           checked_image(x, region, context.input(2).values<int64_t>()[region]) * x.strides()[0];
    const auto corner = [&](int64_t i) {
      return scaled_coordinate(context.input(1).values<T>()[4 * region + i], scale);
    };
    const BinAxis<T> down(corner(1), corner(3), bins[2], samples, half_pixel);
    const BinAxis<T> across(corner(0), corner(2), bins[3], samples, half_pixel);
    const int64_t count = down.samples * across.samples;
    const std::span<double> totals = scratch[worker];
    for (int64_t bin = 0; bin < area; ++bin) {
      context.check_cancelled();
      std::ranges::fill(totals, maximum && count > 0 ? -std::numeric_limits<double>::infinity() : 0);
      for (int64_t sample = 0; sample < count; ++sample) {
        const Neighbours<T> rows(down.position(bin / bins[3], sample / across.samples), x.dim(2));
        const Neighbours<T> columns(across.position(bin % bins[3], sample % across.samples), x.dim(3));
        if (!rows.inside || !columns.inside) {
          if (maximum) std::ranges::transform(totals, totals.begin(), [](double total) { return kLarger(total, 0.0); });
          continue;
        }
        std::array<const T*, 4> pixels{};
        std::array<T, 4> weights{};
        for (size_t k = 0; k < 4; ++k) {
          pixels[k] = image + (rows.pixels[k / 2] * x.dim(3) + columns.pixels[k % 2]) * pixel_step;
          weights[k] = rows.weights[k / 2] * columns.weights[k % 2];
        }
        has_channels_last ? take_sample(pixels, weights, std::integral_constant<int64_t, 1>(), maximum, totals)
                          : take_sample(pixels, weights, x.strides()[1], maximum, totals);
      }
      const double share = maximum || count == 0 ? 1 : 1 / static_cast<double>(count);
      for (int64_t c = 0; c < channels; ++c)
        results[(region * channels + c) * area + bin] = static_cast<T>(totals[c] * share);
    }
  });
}

void roi_align_kernel(KernelContext& context) {
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> { roi_align<T>(context); });
}

void roi_pool_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1});
  const Shape bins(context.attributes().integers("pooled_shape"));
  check(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "attribute 'pooled_shape' must be two sizes, not {}", bins);
  require_shape(context, 1, {Dim(), 5}, "the regions");
  context.set_shape(0, {context.input(1).dim(0), context.shape(0, 4)[1], bins[0], bins[1]});
}

template <class T>
void roi_pool(KernelContext& context) {
  const float scale = context.attributes().real("spatial_scale", 1);
  const Shape& image = context.input(0).shape();
  const Shape& bins = context.output().shape();
  const std::span<const T> regions = context.input(1).values<T>();
  const auto image_of = [&](int64_t region) { return static_cast<int64_t>(scaled_coordinate(regions[5 * region], 1)); };
  for_each_region<T>(context, image_of, [&](const T* plane, int64_t region, T* y) {
    // The pixels of a bin on an axis, as [first, last). A region lists x before y.
    const auto pixels = [&](size_t axis, int64_t bin) {
      const auto corner = [&](size_t i) {
        return std::lround(scaled_coordinate(regions[5 * region + i - axis], scale));
      };
      const int64_t length = std::max<int64_t>(corner(6) - corner(4) + 1, 1);
      const auto clamped = [&](int64_t offset) { return std::clamp<int64_t>(corner(4) + offset, 0, image[axis]); };
      return std::pair(clamped(bin * length / bins[axis]), clamped(((bin + 1) * length + bins[axis] - 1) / bins[axis]));
    };
    for (int64_t bin = 0; bin < bins[2] * bins[3]; ++bin) {
      const auto [top, bottom] = pixels(2, bin / bins[3]);
      const auto [left, right] = pixels(3, bin % bins[3]);
      y[bin] = top < bottom && left < right ? plane[top * image[3] + left] : 0;
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) y[bin] = kLarger(y[bin], plane[row * image[3] + column]);
      }
    }
  });
}

void roi_pool_kernel(KernelContext& context) {
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> { roi_pool<T>(context); });
}

}  // namespace

void add_detection_ops(Registry& registry) {
  registry.add({.name = "MaxRoiPool",
                .inputs = 2,
                .attributes = "pooled_shape spatial_scale",
                .shape_rule = roi_pool_rule,
                .kernel = roi_pool_kernel,
                .traits = kWidens});
  registry.add({.name = "NonMaxSuppression",
                .inputs = {2, 5},
                .attributes = "center_point_box",
                .shape_rule = suppression_rule,
                .kernel = suppression_kernel,
                .traits = kDynamic});
  registry.add(
      {.name = "RoiAlign",
       .inputs = 3,
       .attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
       .shape_rule = roi_align_rule,
       .kernel = roi_align_kernel,
       .traits = kWidens});
}

}  // namespace ferrule
