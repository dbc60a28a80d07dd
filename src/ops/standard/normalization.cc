// Operators that scale elements by statistics of their neighbours. The statistics are kept in double precision, which
// is as exact as any stash type asks for.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

int lane_axis(const Attributes& attributes, size_t rank) {
  return normalize_axis(attributes.as<SoftmaxAttributes>().axis, rank);
}

double epsilon_of(const Attributes& attributes) { return attributes.as<NormalizationAttributes>().epsilon; }

void lane_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  same_shape_rule(context);
  lane_axis(context.attributes(), context.shape(0).size());
}

// Calls `body(x, y, lane)` for each lane along an axis, with the elements of the input and the output.
template <class Body>
void map_lanes(KernelContext& context, size_t axis, Body body) {
  dispatch(FloatTypes{}, context.input(0).type(), [&]<class T> {
    const T* const x = context.input(0).values<T>().data();
    T* const y = context.output().mutable_values<T>().data();
    for_each_lane(context, context.input(0).shape(), axis, [&](const Lane& lane) { body(x, y, lane); });
  });
}

template <class Body>
void map_lanes(KernelContext& context, Body body) {
  map_lanes(context, lane_axis(context.attributes(), context.input(0).shape().size()), body);
}

// The index of the first of the largest elements.
template <class T>
int64_t peak_of(const T* x, const Lane& lane) {
  int64_t peak = 0;
  for (int64_t next = 0; next < lane.length;) {
    const T largest = x[lane[peak = next]];
    if (is_nan(largest)) break;
    next = find_rare(x, lane, peak + 1, [largest](T value) { return !(value <= largest); });
  }
  return peak;
}

template <bool kLogarithm>
void softmax_kernel(KernelContext& context) {
  map_lanes(context, []<class T>(const T* x, T* y, const Lane& lane) {
    const int64_t peak = peak_of(x, lane);
    const T largest = x[lane[peak]];
    // Without the peak's own 1, which would round small terms away.
    double rest = 0;
    for (int64_t i = 0; i < lane.length; ++i)
      rest += double{y[lane[i]] = std::exp(x[lane[i]] - largest)} - (i == peak ? 1 : 0);
    const double log_sum = std::log1p(rest);
    for (int64_t i = 0; i < lane.length; ++i) {
      y[lane[i]] = static_cast<T>(kLogarithm ? x[lane[i]] - largest - log_sum : y[lane[i]] / (1 + rest));
    }
  });
}

void hardmax_kernel(KernelContext& context) {
  fill(context.output());
  map_lanes(context, []<class T>(const T* x, T* y, const Lane& lane) { y[lane[peak_of(x, lane)]] = 1; });
}

void lp_normalization_kernel(KernelContext& context) {
  const int64_t p = context.attributes().as<LpNormalizationAttributes>().power;
  check(p == 1 || p == 2, "attribute 'p' must be 1 or 2, not {}", p);
  map_lanes(context, [=]<class T>(const T* x, T* y, const Lane& lane) {
    const auto normalize = [p, from = x + lane[0], to = y + lane[0], length = lane.length](auto step) {
      const double norm = p == 1 ? sum_in_vectors<double>(length, [=](int64_t i) { return std::abs(from[i * step]); })
                                 : std::sqrt(sum_in_vectors<double>(
                                       length, [=](int64_t i) { return double{from[i * step]} * from[i * step]; }));
      const double divisor = norm == 0 ? std::numeric_limits<double>::infinity() : norm;
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) to[i * step] = static_cast<T>(from[i * step] / divisor);
    };
    lane.step == 1 ? normalize(std::integral_constant<int64_t, 1>()) : normalize(lane.step);
  });
}

void lrn_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  context.set_shape(0, shape_of_least_rank(context, 0, 2));
}

void lrn_kernel(KernelContext& context) {
  const auto settings = context.attributes().as<LrnAttributes>();
  const int64_t size = settings.size;
  const double factor = settings.alpha / static_cast<double>(size);
  const double beta = settings.beta;
  const double bias = settings.bias;
  map_lanes(context, 1, [=]<class T>(const T* x, T* y, const Lane& lane) {
    for (int64_t channel = 0; channel < lane.length; ++channel) {
      double sum = 0;
      const int64_t end = std::min(channel + size / 2 + 1, lane.length);
      for (int64_t i = std::max<int64_t>(channel - (size - 1) / 2, 0); i < end; ++i) {
        sum += static_cast<double>(x[lane[i]]) * x[lane[i]];
      }
      y[lane[channel]] = static_cast<T>(x[lane[channel]] / std::pow(bias + factor * sum, beta));
    }
  });
}

struct Moments {
  double mean = 0;
  double variance = 0;
};

// Of `runs` runs of `length` elements, which start `stride` apart. Without `centered`, the mean is taken to be 0.
template <class T>
Moments moments_of(const T* x, int64_t runs, int64_t stride, int64_t length, bool centered) {
  const auto average = [&](auto term) {
    double sum = 0;
    for (int64_t run = 0; run < runs; ++run) {
      sum += sum_in_vectors<double>(length, [&, from = x + run * stride](int64_t i) { return term(double{from[i]}); });
    }
    return sum / static_cast<double>(runs * length);
  };
  const double mean = centered ? average(std::identity()) : 0;
  return {mean, average([=](double value) { return (value - mean) * (value - mean); })};
}

// Standardizes each of `rows` equal parts of input 0. Then inputs 1 and 2, seen in the shape `parameters` if there is
// one, scale and shift the result. Returns the moments of each part.
std::span<const Moments> normalize_rows(KernelContext& context, int64_t rows, bool centered, const Shape* parameters) {
  const Tensor& x = context.input(0);
  const int64_t length = x.size() / rows;
  const double epsilon = epsilon_of(context.attributes());
  const std::span<Moments> moments = context.scratch<Moments>(rows);
  const auto parameter = [&](size_t index) {
    const Tensor tensor = context.scratch_converted(context.input(index), x.type());
    return parameters ? tensor.reshaped(*parameters) : tensor;
  };
  compute_as(context, x.type(), context.output(), [&](Tensor& y) {
    dispatch(FloatTypes{}, x.type(), [&]<class T> {
      const T* const from = x.values<T>().data();
      T* const to = y.mutable_values<T>().data();
      for_each_item(context, rows, length, [&](int64_t row, int /*worker*/) {
        const auto [mean, variance] = moments[row] = moments_of(from + row * length, 1, 0, length, centered);
        const double factor = 1 / std::sqrt(variance + epsilon);
        for (int64_t i = row * length; i < (row + 1) * length; ++i) to[i] = static_cast<T>((from[i] - mean) * factor);
      });
      map_broadcast<T, T, T>(context.threads(), y, parameter(1), y, kTimes);
      if (context.has_input(2)) map_broadcast<T, T, T>(context.threads(), y, parameter(2), y, kPlus);
    });
  });
  return moments;
}

void layer_statistics_rule(ShapeContext& context) {
  const DataType stash = context.attributes().as<LayerNormalizationAttributes>().stash_type;
  check(is_float(stash), "the stash type must be a floating-point type, not {}", stash);
  for (size_t i = 1; i < context.num_outputs(); ++i) context.set_type(i, stash);
  require_class(context, 0, kFloats);
  require_class(context, 1, kFloats);
  Dims shape = context.shape(0);
  context.set_shape(0, shape);
  require_broadcasts_to(context, 1, shape, "the scale");
  require_broadcasts_to(context, 2, shape, "the bias");
  std::fill(shape.begin() + lane_axis(context.attributes(), shape.size()), shape.end(), 1);
  for (size_t i = 1; i < context.num_outputs(); ++i) context.set_shape(i, shape);
}

void layer_normalization_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1, 2});
  layer_statistics_rule(context);
}

void rms_normalization_rule(ShapeContext& context) {
  context.set_type(0, context.type(1));
  layer_statistics_rule(context);
}

template <bool kCentered>
void layer_normalization_kernel(KernelContext& context) {
  const Shape& shape = context.input(0).shape();
  const int64_t rows = size_between(shape, 0, lane_axis(context.attributes(), shape.size()));
  const std::span<const Moments> moments = normalize_rows(context, rows, kCentered, nullptr);
  const double epsilon = epsilon_of(context.attributes());
  if (context.has_output(1)) generate(context, context.output(1), [&](int64_t row) { return moments[row].mean; });
  if (context.has_output(2)) {
    generate(context, context.output(2), [&](int64_t row) { return 1 / std::sqrt(moments[row].variance + epsilon); });
  }
}

void group_normalization_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1, 2});
  const Dims& shape = shape_of_least_rank(context, 0, 2);
  context.set_shape(0, shape);
  divide_evenly(shape[1], count_attribute(context.attributes(), "num_groups", 1), "the number of channels");
  require_shape(context, 1, {shape[1]}, "the scale");
  require_shape(context, 2, {shape[1]}, "the bias");
}

void normalize_groups(KernelContext& context, int64_t groups) {
  const Tensor& x = context.input(0);
  Shape per_channel(x.shape().size() - 1, 1);
  per_channel[0] = x.dim(1);
  normalize_rows(context, x.dim(0) * groups, true, &per_channel);
}

void group_normalization_kernel(KernelContext& context) {
  normalize_groups(context, context.attributes().as<GroupNormalizationAttributes>().groups);
}

void instance_normalization_kernel(KernelContext& context) { normalize_groups(context, context.input(0).dim(1)); }

void batch_normalization_rule(ShapeContext& context) {
  static constexpr std::array<std::string_view, 4> kNames{"the scale", "the bias", "the mean", "the variance"};
  check(context.num_outputs() == 1 || context.attributes().as<BatchNormalizationAttributes>().is_training,
        "running statistics are outputs only in training mode");
  for (size_t i = 1; i < context.num_outputs(); ++i)
    context.output(i) = {.type = context.type(3), .shape = context.input(3).shape};
  for (size_t i = 0; i < context.num_inputs(); ++i) require_class(context, i, kFloats);
  const Dims& shape = shape_of_least_rank(context, 0, 1);
  context.set_shape(0, shape);
  for (size_t i = 0; i < kNames.size(); ++i)
    require_shape(context, i + 1, {shape.size() > 1 ? shape[1] : 1}, kNames[i]);
}

void batch_normalization_kernel(KernelContext& context) {
  const auto parameter = [&](size_t index) {
    return context.scratch_converted(context.input(index), DataType::kFloat64).values<double>();
  };
  const std::span<const double> scale = parameter(1);
  const std::span<const double> bias = parameter(2);
  const std::span<const double> mean = parameter(3);
  const std::span<const double> variance = parameter(4);
  const Tensor& x = context.input(0);
  const int64_t channels = std::ssize(scale);
  const int64_t plane = x.rank() > 2 ? plane_size(x) : 1;
  const bool training = context.attributes().as<BatchNormalizationAttributes>().is_training;
  const double epsilon = epsilon_of(context.attributes());
  const std::span<Moments> moments = context.scratch<Moments>(channels);
  dispatch(FloatTypes{}, x.type(), [&]<class T> {
    const T* const from = x.values<T>().data();
    T* const to = context.output().mutable_values<T>().data();
    for_each_item(context, channels, x.size() / channels, [&](int64_t c, int /*worker*/) {
      moments[c] = training ? moments_of(from + c * plane, x.dim(0), channels * plane, plane, true)
                            : Moments{mean[c], variance[c]};
      const double center = moments[c].mean;
      const double factor = scale[c] / std::sqrt(moments[c].variance + epsilon);
      for (int64_t first = c * plane; first < x.size(); first += channels * plane) {
        for (int64_t i = first; i < first + plane; ++i) to[i] = static_cast<T>((from[i] - center) * factor + bias[c]);
      }
    });
  });
  const double momentum = context.attributes().as<BatchNormalizationAttributes>().momentum;
  if (context.has_output(1)) {
    generate(context, context.output(1), [&](int64_t c) { return std::lerp(moments[c].mean, mean[c], momentum); });
  }
  if (context.has_output(2)) {
    generate(context, context.output(2),
             [&](int64_t c) { return std::lerp(moments[c].variance, variance[c], momentum); });
  }
}

std::vector<Edge*> expand_mean_variance_normalization(const GraphBuilder& build, const Node& node) {
  const DataType type = node.input(0)->info.type;
  // The epsilon is too small for float16.
  const DataType wide = is_narrow_float(type) ? DataType::kFloat32 : type;
  Edge* x = build.cast(node.input(0), wide);
  Edge* axes = build.ints(node.attributes.has("axes") ? Shape(node.attributes.integers("axes")) : Shape{0, 2, 3});
  Edge* centered = build.op("Sub", {x, build.op("ReduceMean", {x, axes})});
  Edge* deviation = build.op("Sqrt", {build.op("ReduceMean", {build.op("Mul", {centered, centered}), axes})});
  return {build.cast(
      build.op("Div",
               {centered, build.op("Add", {deviation, build.scalar(wide, node.attributes.real("epsilon", 1e-9F))})}),
      type)};
}

}  // namespace

void add_normalization_ops(Registry& registry) {
  const auto add = [&](OpDef def) {
    def.traits |= kWidens;
    registry.add(def);
  };
  add({.name = "Hardmax", .attributes = typed<SoftmaxAttributes>, .shape_rule = lane_rule, .kernel = hardmax_kernel});
  add({.name = "LogSoftmax",
       .attributes = typed<SoftmaxAttributes>,
       .shape_rule = lane_rule,
       .kernel = softmax_kernel<true>,
       .traits = kRowWise});
  add({.name = "Softmax",
       .attributes = typed<SoftmaxAttributes>,
       .shape_rule = lane_rule,
       .kernel = softmax_kernel<false>,
       .traits = kRowWise});
  add({.name = "LpNormalization",
       .attributes = typed<LpNormalizationAttributes>,
       .shape_rule = lane_rule,
       .kernel = lp_normalization_kernel,
       .traits = kRowWise});
  add({.name = "LRN",
       .attributes = typed<LrnAttributes>,
       .shape_rule = lrn_rule,
       .kernel = lrn_kernel,
       .traits = kPerSample});
  add({.name = "BatchNormalization",
       .inputs = 5,
       .outputs = {1, 3},
       .attributes = typed<BatchNormalizationAttributes>,
       .shape_rule = batch_normalization_rule,
       .kernel = batch_normalization_kernel,
       .traits = kSmooth});
  add({.name = "GroupNormalization",
       .inputs = 3,
       .attributes = typed<GroupNormalizationAttributes>,
       .shape_rule = group_normalization_rule,
       .kernel = group_normalization_kernel,
       .traits = kPerSample});
  add({.name = "InstanceNormalization",
       .inputs = 3,
       .attributes = typed<NormalizationAttributes>,
       .shape_rule = group_normalization_rule,
       .kernel = instance_normalization_kernel,
       .traits = kPerItem});
  add({.name = "LayerNormalization",
       .inputs = {2, 3},
       .outputs = {1, 3},
       .attributes = typed<LayerNormalizationAttributes>,
       .shape_rule = layer_normalization_rule,
       .kernel = layer_normalization_kernel<true>,
       .traits = kRowWise});
  add({.name = "RMSNormalization",
       .inputs = 2,
       .attributes = typed<LayerNormalizationAttributes>,
       .shape_rule = rms_normalization_rule,
       .kernel = layer_normalization_kernel<false>,
       .traits = kRowWise});
  registry.add({.name = "MeanVarianceNormalization",
                .attributes = "axes epsilon",
                .expand = expand_mean_variance_normalization});
}

}  // namespace ferrule
