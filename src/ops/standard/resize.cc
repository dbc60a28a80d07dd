#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using Coordinates = ResizeSettings::Coordinates;
using Mode = ResizeSettings::Mode;
using Nearest = ResizeSettings::Nearest;

enum class AspectPolicy : uint8_t { kStretch, kNotLarger, kNotSmaller };

AspectPolicy aspect_policy(const Attributes& attributes) {
  return static_cast<AspectPolicy>(
      attributes.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
}

Axes resized_axes(const Attributes& attributes, size_t rank) {
  const std::span<const int64_t> axes = attributes.integers("axes");
  return axes.empty() ? natural_order(rank) : normalize_axes(axes, rank);
}

bool is_given(const Tensor* tensor) { return tensor != nullptr && tensor->size() > 0; }

SmallVector<double, 12> read_reals(const Tensor& tensor, size_t count, std::string_view what) {
  check(std::cmp_equal(tensor.size(), count), "{} must be {} values, not {}", what, count, tensor.size());
  SmallVector<double, 12> values(count);
  convert(tensor.data(), tensor.type(), values.data(), DataType::kFloat64, tensor.size());
  return values;
}

// A float scale such as 0.7 stands for a number that it does not quite equal. Rounding a product or a quotient of it
// to float gives what was meant, as long as a float keeps enough of the fraction.
double as_meant(double value) { return std::abs(value) < 0x1p16 ? static_cast<float>(value) : value; }

int64_t checked_size(double size) {
  check(size < 0x1p62, "an output size of {} is too large", size);
  return static_cast<int64_t>(size);
}

int64_t scaled_size(int64_t size, double scale) { return checked_size(as_meant(static_cast<double>(size) * scale)); }

SmallVector<double, 12> read_scales(const Tensor& tensor, size_t count) {
  SmallVector<double, 12> scales = read_reals(tensor, count, "the scales");
  for (const double scale : scales) check(scale > 0 && std::isfinite(scale), "a scale cannot be {}", scale);
  return scales;
}

void check_sizes(const Dims& sizes, const Dims& input, const Axes& axes) {
  check(sizes.size() == axes.size() && std::ranges::none_of(sizes, is_negative), "{} are not sizes for {} axes", sizes,
        axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    check(input[axes[i]] != 0 || !differs(sizes[i], 0), "cannot resize the empty axis {} to {}", axes[i], sizes[i]);
  }
}

void set_sizes(std::span<ResizeAxis> all, const Axes& axes, const Shape& sizes, AspectPolicy policy) {
  double common = policy == AspectPolicy::kNotLarger ? INFINITY : 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizeAxis& axis = all[axes[i]];
    axis.output = sizes[i];
    axis.scale = axis.input == 0 ? 1 : static_cast<double>(axis.output) / static_cast<double>(axis.input);
    common = policy == AspectPolicy::kNotLarger ? std::min(common, axis.scale) : std::max(common, axis.scale);
  }
  if (policy == AspectPolicy::kStretch) return;
  for (const int64_t index : axes) {
    ResizeAxis& axis = all[index];
    axis.exact = axis.scale == common;
    axis.scale = common;
    axis.output = checked_size(common * static_cast<double>(axis.input) + 0.5);
  }
}

// Where output `index` lies in the input.
double source_coordinate(const ResizeSettings& settings, const ResizeAxis& axis, int64_t index) {
  const auto x = static_cast<double>(index);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const auto unscaled = [&](double position) {
    if (axis.exact) return position * input / output;
    return settings.mode == Mode::kNearest ? as_meant(position / axis.scale) : position / axis.scale;
  };
  switch (settings.coordinates) {
    case Coordinates::kHalfPixel: return unscaled(x + 0.5) - 0.5;
    case Coordinates::kHalfPixelSymmetric: return (input - 1) / 2 + unscaled(x + 0.5 - output / 2);
    case Coordinates::kPytorchHalfPixel: return axis.output > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case Coordinates::kAlignCorners: return axis.output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Coordinates::kAsymmetric: return unscaled(x);
    case Coordinates::kHalfPixelForNearest: return unscaled(x + 0.5);
    case Coordinates::kCropAndResize: break;
  }
  const double progress = axis.output > 1 ? x / (output - 1) : 0.5;
  return std::lerp(axis.roi_begin, axis.roi_end, progress) * (input - 1);
}

double nearest_position(Nearest rule, double x) {
  switch (rule) {
    case Nearest::kRoundPreferFloor: return std::ceil(x - 0.5);
    case Nearest::kRoundPreferCeil: return std::floor(x + 0.5);
    case Nearest::kFloor: return std::floor(x);
    case Nearest::kCeil: break;
  }
  return std::ceil(x);
}

// The factor by which antialiasing shrinks distances, and so widens the filter.
double filter_scale(const ResizeSettings& settings, const ResizeAxis& axis) {
  return settings.antialias ? std::min(axis.scale, 1.0) : 1;
}

double filter_weight(const ResizeSettings& settings, double distance) {
  return settings.mode == Mode::kLinear ? std::max(1 - distance, 0.0)
                                        : cubic_weight(distance, settings.cubic_coefficient);
}

void scale_dims(Dims& shape, const Axes& axes, const Tensor& tensor) {
  const SmallVector<double, 12> scales = read_scales(tensor, axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = shape[axes[i]];
    if (size.is_constant()) {
      size = scaled_size(size.value(), scales[i]);
    } else {
      size = scales[i] == std::floor(scales[i]) ? size * checked_size(scales[i]) : Dim();
    }
  }
}

void resize_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  const ResizeSettings settings(attributes);
  if (settings.mode != Mode::kNearest) require_class(context, 0, kNumbers | kBools | kComplexNumbers);
  require_class(context, 1, kFloats);
  require_class(context, 2, kFloats);
  const Dims& input = context.shape(0);
  const Axes axes = resized_axes(attributes, input.size());
  Dims shape = input;
  for (const int64_t axis : axes) shape[axis] = Dim();
  context.set_shape(0, shape);

  const auto count = [&](size_t index) { return context.has_input(index) ? product(context.shape(index)) : Dim(0); };
  if (settings.coordinates == Coordinates::kCropAndResize && differs(count(1), 0)) {
    require_shape(context, 1, {2 * std::ssize(axes)}, "the region of interest");
  }
  if (!count(2).is_constant() || !count(3).is_constant() || input.empty()) return;
  check((count(2) == 0) != (count(3) == 0), "exactly one of the scales and the sizes must be given");
  shape = input;
  if (count(2) != 0) {
    if (context.value(2) == nullptr) return;
    scale_dims(shape, axes, *context.value(2));
  } else {
    const Dims sizes = context.elements(3).value_or(Dims(axes.size()));
    check_sizes(sizes, input, axes);
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
    if (aspect_policy(attributes) != AspectPolicy::kStretch) {
      const std::optional<Shape> known = to_shape(input);
      if (!known || context.value(3) == nullptr) return;
      const ResizeGeometry geometry(attributes, *known, nullptr, nullptr, context.value(3));
      for (const int64_t axis : axes) shape[axis] = geometry.axes[axis].output;
    }
  }
  context.set_shape(0, std::move(shape));
}

void resize_nearest(KernelContext& context, const ResizeGeometry& geometry) {
  Tensor& y = context.output();
  Tensor filler = context.scratch_tensor(y.type(), {});
  fill(filler);
  if (is_in(y.type(), kNumbers | kBools)) {
    generate(context, filler, [&](int64_t /*index*/) { return geometry.settings.extrapolation_value; });
  }
  remap(context, context.input(0), y, filler.data(), [&](size_t axis, int64_t index) {
    int64_t source = index;
    double weight = 0;
    return geometry.is_unchanged(axis) || geometry.sample(axis, index, {&source, 1}, {&weight, 1}) ? source : kNoSource;
  });
}

// Resamples one axis of a tensor of `T`.
template <class T>
Tensor resample(KernelContext& context, const ResizeGeometry& geometry, size_t axis, const Tensor& x) {
  const int64_t taps = geometry.taps(axis);
  const int64_t inputs = geometry.axes[axis].input;
  const int64_t outputs = geometry.axes[axis].output;
  const std::span<int64_t> sources = context.scratch<int64_t>(checked_multiply(outputs, taps));
  const std::span<double> weights = context.scratch<double>(outputs * taps);
  const std::span<bool> inside = context.scratch<bool>(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    inside[i] = geometry.sample(axis, i, sources.subspan(i * taps, taps), weights.subspan(i * taps, taps));
  }
  Shape shape = x.shape();
  shape[axis] = outputs;
  Tensor y = context.scratch_tensor(x.type(), shape);
  const int64_t inner = y.strides()[axis];
  const T* const from = x.values<T>().data();
  T* const to = y.mutable_values<T>().data();
  for_each_item(context, y.size() / inner, inner * taps, [&](int64_t row, int /*worker*/) {
    const int64_t index = row % outputs;
    T* const result = to + row * inner;
    std::fill_n(result, inner, inside[index] ? 0 : geometry.settings.extrapolation_value);
    for (int64_t k = index * taps; inside[index] && k < (index + 1) * taps; ++k) {
      const T* const source = from + (row / outputs * inputs + sources[k]) * inner;
      const auto weight = static_cast<T>(weights[k]);
      if (weight == 0) continue;
      for (int64_t i = 0; i < inner; ++i) result[i] += weight * source[i];
    }
  });
  return y;
}

void resize_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const ResizeGeometry geometry(context.attributes(), x.shape(), context.optional_input(1), context.optional_input(2),
                                context.optional_input(3));
  if (geometry.settings.mode == Mode::kNearest) return resize_nearest(context, geometry);
  Tensor y = as_real_parts(context.output());
  const bool single = is_float(y.type()) && y.type() != DataType::kFloat64;
  Tensor current = context.scratch_converted(as_real_parts(x), single ? DataType::kFloat32 : DataType::kFloat64);
  for (size_t axis = geometry.axes.size(); axis-- > 0;) {
    if (geometry.is_unchanged(axis)) continue;
    current =
        single ? resample<float>(context, geometry, axis, current) : resample<double>(context, geometry, axis, current);
  }
  store_rounded(current, y);
}

}  // namespace

ResizeSettings::ResizeSettings(const Attributes& attributes)
    : mode(static_cast<Mode>(attributes.choice("mode", {"nearest", "linear", "cubic"}))),
      coordinates(static_cast<Coordinates>(
          attributes.choice("coordinate_transformation_mode",
                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                             "tf_crop_and_resize", "tf_half_pixel_for_nn"}))),
      nearest(static_cast<Nearest>(
          attributes.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
      antialias(attributes.flag("antialias")),
      exclude_outside(attributes.flag("exclude_outside")),
      keeps_aspect_ratio(aspect_policy(attributes) != AspectPolicy::kStretch),
      cubic_coefficient(attributes.real("cubic_coeff_a", -0.75F)),
      extrapolation_value(attributes.real("extrapolation_value", 0)) {}

ResizeGeometry::ResizeGeometry(const Attributes& attributes, const Shape& input, const Tensor* roi,
                               const Tensor* scales, const Tensor* sizes)
    : settings(attributes) {
  for (const int64_t size : input) axes.push_back({.input = size, .output = size});
  const Axes resized = resized_axes(attributes, input.size());
  if (is_given(sizes)) {
    const Shape wanted = to_ints(*sizes);
    check_sizes(to_dims(wanted), to_dims(input), resized);
    set_sizes(axes, resized, wanted, aspect_policy(attributes));
  } else if (is_given(scales)) {
    const SmallVector<double, 12> factors = read_scales(*scales, resized.size());
    for (size_t i = 0; i < resized.size(); ++i) {
      ResizeAxis& axis = axes[resized[i]];
      axis.scale = factors[i];
      axis.output = scaled_size(axis.input, axis.scale);
      axis.exact = false;
    }
  }
  if (settings.coordinates != Coordinates::kCropAndResize || !is_given(roi)) return;
  const SmallVector<double, 12> bounds = read_reals(*roi, 2 * resized.size(), "the region of interest");
  for (size_t i = 0; i < resized.size(); ++i) {
    axes[resized[i]].roi_begin = bounds[i];
    axes[resized[i]].roi_end = bounds[resized.size() + i];
  }
}

bool ResizeGeometry::is_unchanged(size_t axis) const {
  return axes[axis].scale == 1 && axes[axis].roi_begin == 0 && axes[axis].roi_end == 1;
}

int64_t ResizeGeometry::taps(size_t axis) const {
  if (settings.mode == Mode::kNearest) return 1;
  const double radius = settings.mode == Mode::kLinear ? 1 : 2;
  return checked_size(2 * std::ceil(radius / filter_scale(settings, axes[axis])));
}

bool ResizeGeometry::sample(size_t axis, int64_t index, std::span<int64_t> sources, std::span<double> weights) const {
  const double x = source_coordinate(settings, axes[axis], index);
  const auto last = static_cast<double>(axes[axis].input - 1);
  if (settings.coordinates == Coordinates::kCropAndResize && !(x >= 0 && x <= last)) return false;
  const auto clamped = [&](double position) { return static_cast<int64_t>(std::clamp(position, 0.0, last)); };
  if (settings.mode == Mode::kNearest) {
    sources[0] = clamped(nearest_position(settings.nearest, x));
    weights[0] = 1;
    return true;
  }
  const int64_t count = taps(axis);
  const int64_t before = count / 2 - 1;
  const double scale = filter_scale(settings, axes[axis]);
  double total = 0;
  for (int64_t k = 0; k < count; ++k) {
    const double position = std::floor(x) + static_cast<double>(k - before);
    const bool excluded = settings.exclude_outside && (position < 0 || position > last);
    sources[k] = clamped(position);
    total += weights[k] = excluded ? 0 : filter_weight(settings, std::abs(position - x) * scale);
  }
  if (total == 0) return true;
  for (double& weight : weights.first(count)) weight /= total;
  return true;
}

void add_resize_ops(Registry& registry) {
  registry.add({.name = "Resize",
                .inputs = {1, 4},
                .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
                              "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
                .shape_rule = resize_rule,
                .kernel = resize_kernel,
                .shape_inputs = {2, 3}});
}

}  // namespace ferrule
