// Operators that sum up each window of an image, or each whole channel.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "core/data_type.h"
#include "core/integer_math.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"
#include "ops/transposed_window.h"
#include "ops/window_runs.h"

namespace ferrule {
namespace {

template <unsigned kClasses>
void pool_rule(ShapeContext& context) {
  context.set_type(1, DataType::kInt64);
  require_class(context, 0, kClasses);
  const Dims kernel = to_dims(context.attributes().as<WindowAttributes>().kernel_shape);
  check(!kernel.empty(), "attribute 'kernel_shape' is missing");
  const Dims x = context.input(0).shape.value_or(Dims(kernel.size() + 2));
  check(x.size() >= 2, "the input, of shape {}, needs a batch and a channel axis", x);
  context.set_shape(0, window_output_shape(context.attributes(), x, x[1], kernel));
  context.output(1).shape = context.output(0).shape;
}

Window pool_window(const KernelContext& context) {
  return make_window(context.attributes(), context.input(0).shape(),
                     context.attributes().as<WindowAttributes>().kernel_shape);
}

// Calls `visit(index, x, y, worker)` with each channel of each image.
template <class T, class Visit>
void for_each_plane(KernelContext& context, Visit visit) {
  const Tensor& x = context.input(0);
  const int64_t x_plane = plane_size(x);
  const int64_t y_plane = plane_size(context.output());
  for_each_item(context, x.dim(0) * x.dim(1), x_plane + y_plane, [&](int64_t plane, int worker) {
    visit(plane, x.values<T>().data() + plane * x_plane, context.output().mutable_values<T>().data() + plane * y_plane,
          worker);
  });
}

int64_t column_major_offset(int64_t offset, const Shape& shape) {
  int64_t result = 0;
  for (size_t axis = shape.size(); axis-- > 2; offset /= shape[axis])
    result = result * shape[axis] + offset % shape[axis];
  return result;
}

template <class T>
void max_pool(KernelContext& context) {
  using Limits = std::numeric_limits<T>;
  const Shape& shape = context.input(0).shape();
  const Window window = pool_window(context);
  const int64_t size = plane_size(context.output());
  const bool column_major = context.attributes().as<MaxPoolAttributes>().indices_are_column_major;
  const WorkerScratch<int64_t> places(context, size);
  for_each_plane<T>(context, [&](int64_t plane, const T* x, T* y, int worker) {
    int64_t* const where = places[worker].data();
    std::fill_n(where, size, -1);
    std::fill_n(y, size, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
    for_each_tap_run(context, window, [&](const TapRun& run) {
      run.for_each([=](int64_t output, int64_t input) {
        // Arithmetic, since a branch on the data would often be mispredicted.
        const auto wins =
            static_cast<int64_t>(where[output] < 0) | static_cast<int64_t>(sorts_before(y[output], x[input]));
        where[output] += (input - where[output]) & -wins;
        y[output] = x[where[output]];
      });
    });
    if (!context.has_output(1)) return;
    const int64_t first = plane * plane_size(context.input(0));
    std::transform(where, where + size, context.output(1).mutable_values<int64_t>().data() + plane * size,
                   [&](int64_t place) {
                     return place < 0 ? -1 : first + (column_major ? column_major_offset(place, shape) : place);
                   });
  });
}

void max_pool_kernel(KernelContext& context) {
  dispatch(Types<float, double, int8_t, uint8_t>{}, context.output().type(), [&]<class T> { max_pool<T>(context); });
}

// Sets each output to `finish(sum, position)`, from the sum of `term` over its window.
template <class Term, class Finish>
void sum_windows(KernelContext& context, Term term, Finish finish) {
  const Window window = pool_window(context);
  const int64_t size = plane_size(context.output());
  const WorkerScratch<double> all_sums(context, size);
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> {
    for_each_plane<T>(context, [&](int64_t /*plane*/, const T* x, T* y, int worker) {
      double* const sums = all_sums[worker].data();
      std::fill_n(sums, size, 0.0);
      for_each_tap_run(context, window, [&](const TapRun& run) {
        run.for_each([=](int64_t output, int64_t input) { sums[output] += term(double{x[input]}); });
      });
      for (int64_t i = 0; i < size; ++i) y[i] = static_cast<T>(finish(sums[i], i));
    });
  });
}

void average_pool_kernel(KernelContext& context) {
  Window counted = pool_window(context);
  if (context.attributes().as<AveragePoolAttributes>().counts_padding) {
    for (WindowAxis& axis : counted) axis.input += std::exchange(axis.pad_begin, 0) + std::exchange(axis.pad_end, 0);
  }
  // Each axis multiplies the counts of those after it. Going backwards, no count is overwritten before it is read.
  const std::span<double> counts = context.scratch<double>(plane_size(context.output()));
  counts[0] = 1;
  int64_t known = 1;
  for (const WindowAxis& axis : counted | std::views::reverse) {
    for (int64_t output = axis.output; output-- > 0;) {
      const auto taps_before = [&](int64_t position) {
        return std::min(ceil_div(std::max<int64_t>(position - axis.position(output, 0), 0), axis.dilation), axis.taps);
      };
      const auto inside = static_cast<double>(taps_before(axis.input) - taps_before(0));
      for (int64_t i = 0; i < known; ++i) counts[output * known + i] = counts[i] * inside;
    }
    known *= axis.output;
  }
  sum_windows(context, std::identity(),
              [&](double sum, int64_t position) { return sum / std::max(counts[position], 1.0); });
}

double norm_order(const Attributes& attributes) {
  return static_cast<double>(attributes.as<GlobalLpPoolAttributes>().power);
}

void lp_pool_kernel(KernelContext& context) {
  const double p = norm_order(context.attributes());
  if (p == 2) {
    return sum_windows(
        context, [](double x) { return x * x; }, [](double sum, int64_t /*position*/) { return std::sqrt(sum); });
  }
  sum_windows(
      context, [=](double x) { return std::pow(std::abs(x), p); },
      [=](double sum, int64_t /*position*/) { return std::pow(sum, 1 / p); });
}

void global_pool_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  Dims shape = shape_of_least_rank(context, 0, 2);
  std::fill(shape.begin() + 2, shape.end(), 1);
  context.set_shape(0, std::move(shape));
}

// Sets each output to `finish` of its channel's elements, folded into `initial` by `step`.
template <class Step, class Finish>
void fold_planes(KernelContext& context, double initial, Step step, Finish finish) {
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> {
    const std::span<const T> x = context.input(0).values<T>();
    const std::span<T> y = context.output().mutable_values<T>();
    const int64_t size = plane_size(context.input(0));
    for_each_item(context, std::ssize(y), size, [&](int64_t plane, int /*worker*/) {
      double result = initial;
      for (const double value : x.subspan(plane * size, size)) result = step(result, value);
      y[plane] = static_cast<T>(finish(result));
    });
  });
}

void global_average_pool_kernel(KernelContext& context) {
  const auto size = static_cast<double>(plane_size(context.input(0)));
  fold_planes(context, 0, kPlus, [=](double sum) { return sum / size; });
}

void global_max_pool_kernel(KernelContext& context) {
  fold_planes(context, -std::numeric_limits<double>::infinity(), kLarger, std::identity());
}

void global_lp_pool_kernel(KernelContext& context) {
  const double p = norm_order(context.attributes());
  fold_planes(
      context, 0, [=](double sum, double x) { return sum + std::pow(std::abs(x), p); },
      [=](double sum) { return std::pow(sum, 1 / p); });
}

// The shape of the tensor that was pooled, if no window was cut off.
Shape unpooled_shape(const Attributes& attributes, const Shape& pooled) {
  Shape shape{pooled[0], pooled[1]};
  for (const WindowAxis& axis :
       make_transposed_window(attributes, pooled, attributes.as<WindowAttributes>().kernel_shape)) {
    shape.push_back(axis.input);
  }
  return shape;
}

void max_unpool_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  require_type(context, 1, {DataType::kInt64});
  const size_t rank = context.attributes().as<WindowAttributes>().kernel_shape.size() + 2;
  context.set_shape(0, Dims(rank));
  const Dims& x = context.shape(0, rank);
  require_shape(context, 1, x, "the indices");
  if (context.has_input(2)) {
    const Dims shape = context.elements(2).value_or(Dims(rank));
    check(shape.size() == rank && std::ranges::none_of(shape, is_negative), "{} is not a shape of rank {}", shape,
          rank);
    context.set_shape(0, shape);
  } else if (const std::optional<Shape> pooled = to_shape(x)) {
    context.set_shape(0, to_dims(unpooled_shape(context.attributes(), *pooled)));
  }
}

void max_unpool_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  fill(y);
  const size_t size = element_size(x.type());
  const auto* value = raw_elements<std::byte>(x);
  auto* const data = mutable_raw_elements<std::byte>(y);
  for (const int64_t index : context.input(1).values<int64_t>()) {
    check(index >= 0 && index < y.size(), "index {} is out of range for the shape {}", index, y.shape());
    std::copy_n(std::exchange(value, value + size), size, data + index * size);
  }
}

}  // namespace

void add_pooling_ops(Registry& registry) {
  registry.add({.name = "AveragePool",
                .attributes = typed<AveragePoolAttributes>,
                .shape_rule = pool_rule<kFloats>,
                .kernel = average_pool_kernel,
                .traits = kWidens | kPerItem});
  registry.add({.name = "LpPool",
                .attributes = typed<LpPoolAttributes>,
                .shape_rule = pool_rule<kFloats>,
                .kernel = lp_pool_kernel,
                .traits = kWidens | kPerSample});
  registry.add({.name = "MaxPool",
                .outputs = {1, 2},
                .attributes = typed<MaxPoolAttributes>,
                .shape_rule = pool_rule<kNumbers>,
                .kernel = max_pool_kernel,
                .traits = kWidens | kPerItem | kMovesElements});
  registry.add({.name = "MaxUnpool",
                .inputs = {2, 3},
                .attributes = "kernel_shape pads strides",
                .shape_rule = max_unpool_rule,
                .kernel = max_unpool_kernel,
                .shape_inputs = {2}});
  const auto add_global = [&](std::string_view name, void (*kernel)(KernelContext&), AttributeList attributes = {}) {
    registry.add({.name = name,
                  .attributes = attributes,
                  .shape_rule = global_pool_rule,
                  .kernel = kernel,
                  .traits = kPerSample | kWidens | kSmooth});
  };
  add_global("GlobalAveragePool", global_average_pool_kernel);
  add_global("GlobalLpPool", global_lp_pool_kernel, typed<GlobalLpPoolAttributes>);
  add_global("GlobalMaxPool", global_max_pool_kernel);
}

}  // namespace ferrule
