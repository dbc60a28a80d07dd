// Operators that sum up each window of an image, or each whole channel.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"
#include "ops/transposed_window.h"
#include "ops/window_tiles.h"

namespace ferrule {
namespace {

int64_t pixel_count(const Tensor& tensor) { return size_between(tensor.shape(), 2, tensor.shape().size()); }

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

// One window of one channel.
struct PoolWindow {
  const WindowTile& tile;
  int64_t position;  // Within the tile.
  int64_t plane;     // The offset of the channel in the input.
  int64_t output;    // The offset of the result.

  int64_t offset(int64_t tap) const { return tile.offset(tap, position); }
};

template <class Visit>
void for_each_window(KernelContext& context, Visit visit) {
  const Tensor& x = context.input(0);
  const Window window =
      make_window(context.attributes(), x.shape(), context.attributes().as<WindowAttributes>().kernel_shape);
  const int64_t x_plane = pixel_count(x);
  const int64_t y_plane = pixel_count(context.output());
  for_each_tile(context, window, [&](const WindowTile& tile) {
    for_each_item(context, x.dim(0) * x.dim(1), tile.taps * tile.width, [&](int64_t plane, int /*worker*/) {
      for (int64_t i = 0; i < tile.width; ++i)
        visit(PoolWindow{tile, i, plane * x_plane, plane * y_plane + tile.first + i});
    });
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
  const T* const x = context.input(0).values<T>().data();
  T* const y = context.output().mutable_values<T>().data();
  int64_t* const indices = context.has_output(1) ? context.output(1).mutable_values<int64_t>().data() : nullptr;
  const bool column_major = context.attributes().as<MaxPoolAttributes>().indices_are_column_major;
  for_each_window(context, [&](const PoolWindow& window) {
    T largest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    int64_t where = -1;
    for (int64_t tap = 0; tap < window.tile.taps; ++tap) {
      const int64_t offset = window.offset(tap);
      if (offset < 0 || (where >= 0 && !sorts_before(largest, x[window.plane + offset]))) continue;
      largest = x[window.plane + offset];
      where = offset;
    }
    y[window.output] = largest;
    if (indices == nullptr) return;
    indices[window.output] = where < 0 ? -1 : window.plane + (column_major ? column_major_offset(where, shape) : where);
  });
}

void max_pool_kernel(KernelContext& context) {
  dispatch(Types<float, double, int8_t, uint8_t>{}, context.output().type(), [&]<class T> { max_pool<T>(context); });
}

// Sets each output to `finish(sum, inside, padding)`: the sum of `term` over the window, and how many of its taps fall
// inside the input and in the padding.
template <class Term, class Finish>
void sum_windows(KernelContext& context, Term term, Finish finish) {
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> {
    const T* const x = context.input(0).values<T>().data();
    T* const y = context.output().mutable_values<T>().data();
    for_each_window(context, [&](const PoolWindow& window) {
      double sum = 0;
      int64_t inside = 0;
      int64_t padding = 0;
      for (int64_t tap = 0; tap < window.tile.taps; ++tap) {
        const int64_t offset = window.offset(tap);
        padding += offset == WindowTile::kInPadding ? 1 : 0;
        if (offset < 0) continue;
        sum += term(x[window.plane + offset]);
        ++inside;
      }
      y[window.output] = static_cast<T>(finish(sum, inside, padding));
    });
  });
}

void average_pool_kernel(KernelContext& context) {
  const bool count_padding = context.attributes().as<AveragePoolAttributes>().counts_padding;
  sum_windows(context, std::identity(), [=](double sum, int64_t inside, int64_t padding) {
    return sum / static_cast<double>(std::max<int64_t>(inside + (count_padding ? padding : 0), 1));
  });
}

double norm_order(const Attributes& attributes) { return static_cast<double>(count_attribute(attributes, "p", 2)); }

void lp_pool_kernel(KernelContext& context) {
  const double p = norm_order(context.attributes());
  sum_windows(
      context, [=](double x) { return std::pow(std::abs(x), p); },
      [=](double sum, int64_t /*inside*/, int64_t /*padding*/) { return std::pow(sum, 1 / p); });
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
    const int64_t size = pixel_count(context.input(0));
    for_each_item(context, std::ssize(y), size, [&](int64_t plane, int /*worker*/) {
      double result = initial;
      for (const double value : x.subspan(plane * size, size)) result = step(result, value);
      y[plane] = static_cast<T>(finish(result));
    });
  });
}

void global_average_pool_kernel(KernelContext& context) {
  const auto size = static_cast<double>(pixel_count(context.input(0)));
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
                .attributes = "auto_pad ceil_mode dilations kernel_shape p pads strides",
                .shape_rule = pool_rule<kFloats>,
                .kernel = lp_pool_kernel,
                .traits = kWidens});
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
  const auto add_global = [&](std::string_view name, void (*kernel)(KernelContext&), std::string_view attributes = {}) {
    registry.add({.name = name,
                  .attributes = attributes,
                  .shape_rule = global_pool_rule,
                  .kernel = kernel,
                  .traits = kWidens | kSmooth});
  };
  add_global("GlobalAveragePool", global_average_pool_kernel);
  add_global("GlobalLpPool", global_lp_pool_kernel, "p");
  add_global("GlobalMaxPool", global_max_pool_kernel);
}

}  // namespace ferrule
