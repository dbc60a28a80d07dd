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
#include "ops/standard/regions.h"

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

void roi_align_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1});
  require_type(context, 2, {DataType::kInt64});
  const Dims& x = context.shape(0, 4);
  const Dim regions = context.input(1).dim(0);
  require_shape(context, 1, {regions, 4}, "the regions");
  require_shape(context, 2, {regions}, "the batch indices");
  const auto settings = context.attributes().as<RoiAlignAttributes>();
  check(settings.samples >= 0 && settings.samples <= INT16_MAX, "attribute 'sampling_ratio' is out of range: {}",
        settings.samples);
  context.set_shape(0, {regions, x[1], settings.height, settings.width});
}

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
  const auto settings = context.attributes().as<RoiAlignAttributes>();
  const bool maximum = settings.mode == RoiAlignAttributes::Mode::kMax;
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
    const AlignedRegion<T> aligned(settings, x.shape(), &context.input(1).values<T>()[4 * region]);
    const int64_t count = aligned.samples_in_a_bin();
    const std::span<double> totals = scratch[worker];
    for (int64_t bin = 0; bin < area; ++bin) {
      context.check_cancelled();
      std::ranges::fill(totals, maximum && count > 0 ? -std::numeric_limits<double>::infinity() : 0);
      for (int64_t index = 0; index < count; ++index) {
        const std::optional<BilinearSample<T>> sample = aligned.sample(bin, index);
        if (!sample) {
          if (maximum) std::ranges::transform(totals, totals.begin(), [](double total) { return kLarger(total, 0.0); });
          continue;
        }
        std::array<const T*, 4> pixels{};
        for (size_t k = 0; k < 4; ++k) pixels[k] = image + sample->pixels[k] * pixel_step;
        has_channels_last ? take_sample(pixels, sample->weights, std::integral_constant<int64_t, 1>(), maximum, totals)
                          : take_sample(pixels, sample->weights, x.strides()[1], maximum, totals);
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
  const Shape bins(context.attributes().as<MaxRoiPoolAttributes>().bins);
  check(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "attribute 'pooled_shape' must be two sizes, not {}", bins);
  require_shape(context, 1, {Dim(), 5}, "the regions");
  context.set_shape(0, {context.input(1).dim(0), context.shape(0, 4)[1], bins[0], bins[1]});
}

template <class T>
void roi_pool(KernelContext& context) {
  const auto settings = context.attributes().as<MaxRoiPoolAttributes>();
  const Tensor& x = context.input(0);
  const int64_t area = context.output().strides()[1];
  T* const results = context.output().mutable_values<T>().data();
  for_each_item(context, context.output().dim(0) * x.dim(1), area, [&](int64_t item, int /*worker*/) {
    const int64_t index = item / x.dim(1);
    const T* const region = &context.input(1).values<T>()[5 * index];
    const int64_t image = checked_image(x, index, static_cast<int64_t>(scaled_coordinate(region[0], 1)));
    const T* const plane = x.values<T>().data() + image * x.strides()[0] + item % x.dim(1) * x.strides()[1];
    for (int64_t bin = 0; bin < area; ++bin) {
      const int64_t pixel = greatest_in_bin(settings, x.shape(), plane, region + 1, bin);
      results[item * area + bin] = pixel < 0 ? 0 : plane[pixel];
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
                .attributes = typed<MaxRoiPoolAttributes>,
                .shape_rule = roi_pool_rule,
                .kernel = roi_pool_kernel,
                .traits = kWidens});
  registry.add({.name = "NonMaxSuppression",
                .inputs = {2, 5},
                .attributes = "center_point_box",
                .shape_rule = suppression_rule,
                .kernel = suppression_kernel,
                .traits = kDynamic});
  registry.add({.name = "RoiAlign",
                .inputs = 3,
                .attributes = typed<RoiAlignAttributes>,
                .shape_rule = roi_align_rule,
                .kernel = roi_align_kernel,
                .traits = kWidens});
}

}  // namespace ferrule
