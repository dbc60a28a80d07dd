// Convolutions. Each lays out a tile of window positions as the columns of a matrix, and multiplies that.
#include "ops/standard/convolution.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/row_product.h"
#include "ops/standard/families.h"
#include "ops/transposed_window.h"
#include "ops/window_runs.h"
#include "ops/window_tiles.h"

namespace ferrule {
namespace {

std::span<const int64_t> spatial_sizes(const Tensor& tensor) { return std::span(tensor.shape()).subspan(2); }

Dims checked_kernel_shape(const Attributes& attributes, const Dims& weights) {
  Dims kernel(weights.begin() + 2, weights.end());
  const Shape stated(attributes.as<WindowAttributes>().kernel_shape);
  check(stated.empty() || may_be_equal(kernel, to_dims(stated)),
        "attribute 'kernel_shape' is {}, but the weights have shape {}", stated, weights);
  return stated.empty() ? kernel : to_dims(stated);
}

// The shapes of the image and the weights. Either one gives the rank of the other.
std::pair<Dims, Dims> operand_shapes(const ShapeContext& context, size_t weights_index) {
  const size_t rank = shape_of_least_rank(context, context.input(0).shape ? 0 : weights_index, 3).size();
  const auto shape = [&](size_t index) { return context.input(index).shape ? context.shape(index, rank) : Dims(rank); };
  return {shape(0), shape(weights_index)};
}

template <class T>
void add_bias(const Tensor* bias, Tensor& y) {
  if (bias == nullptr) return;
  const int64_t plane = plane_size(y);
  T* next = y.mutable_values<T>().data();
  for (int64_t image = 0; image < y.dim(0); ++image) {
    for (const T shift : bias->values<T>()) {
      for (int64_t i = 0; i < plane; ++i, ++next) *next = kPlus(*next, shift);
    }
  }
}

// `fill_columns(tile, image, channel, columns)` writes what one channel gives to each tap and position of the tile.
template <class T, class FillColumns>
void multiply_columns(KernelContext& context, const Tensor& x, const Tensor& weights, Tensor& y,
                      FillColumns fill_columns) {
  const int64_t channels = x.dim(1);
  const int64_t filters = y.dim(1);
  const int64_t filters_in_group = filters / context.attributes().as<ConvAttributes>().groups;
  const int64_t depth = weights.size() / filters;
  const int64_t plane = plane_size(y);
  const T* const filter_data = weights.values<T>().data();
  T* const result = y.mutable_values<T>().data();
  T* const columns =
      context.scratch<T>(element_count(Shape{channels, plane_size(weights), WindowTile::kMostPositions})).data();
  for_each_tile(
      context, make_window(context.attributes(), x.shape(), spatial_sizes(weights)), [&](const WindowTile& tile) {
        const int64_t block = tile.taps * tile.width;
        for (int64_t image = 0; image < x.dim(0); ++image) {
          for_each_item(context, channels, block, [&](int64_t channel, int /*worker*/) {
            fill_columns(tile, image, channel, columns + channel * block);
          });
          for_each_item(context, filters, depth * tile.width, [&](int64_t filter, int /*worker*/) {
            multiply_row(filter_data + filter * depth, 1, columns + filter / filters_in_group * depth * tile.width,
                         tile.width, depth, tile.width, result + (image * filters + filter) * plane + tile.first);
          });
        }
      });
}

void conv_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1, 2});
  set_convolution_shape(context, 1, 2);
}

void conv_kernel(KernelContext& context) {
  convolve(context, context.input(0), context.input(1), context.optional_input(2), context.output());
}

void deform_conv_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1, 2, 3, 4});
  set_convolution_shape(context, 1, 3);
  const auto [x, weights] = operand_shapes(context, 1);
  const int64_t groups = context.attributes().as<DeformConvAttributes>().offset_groups;
  divide_evenly(x[1], groups, "the number of channels");
  Dims shape = context.output().shape.value_or(Dims(x.size()));
  shape[1] = product(weights, 2) * groups;
  require_shape(context, 4, shape, "the mask");
  shape[1] = shape[1] * (std::ssize(x) - 2);
  require_shape(context, 2, shape, "the offsets");
}

// Interpolates linearly in a plane that has zeros all around it.
template <class T>
double interpolate(const T* plane, std::span<const WindowAxis> axes, const double* point, int64_t offset = 0) {
  if (axes.empty()) return plane[offset];
  const int64_t size = axes.front().input;
  if (!(*point > -1 && *point < static_cast<double>(size))) return 0;
  const auto low = static_cast<int64_t>(std::floor(*point));
  const double fraction = *point - static_cast<double>(low);
  const auto at = [&](int64_t index) {
    return axes.front().contains(index) ? interpolate(plane, axes.subspan(1), point + 1, offset * size + index) : 0;
  };
  return (1 - fraction) * at(low) + fraction * at(low + 1);
}

template <class T>
void deform_convolve(KernelContext& context) {
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  const Window window = make_window(context.attributes(), x.shape(), spatial_sizes(context.input(1)));
  const int64_t groups = context.attributes().as<DeformConvAttributes>().offset_groups;
  const int64_t positions = plane_size(y);
  const int64_t rank = std::ssize(window);
  const T* const shifts = context.input(2).values<T>().data();
  const T* const mask = context.has_input(4) ? context.input(4).values<T>().data() : nullptr;
  const auto fill_columns = [&](const WindowTile& tile, int64_t image, int64_t channel, T* columns) {
    const T* const plane = x.values<T>().data() + (image * x.dim(1) + channel) * plane_size(x);
    const int64_t first_row = (image * groups + channel / (x.dim(1) / groups)) * tile.taps;
    SmallVector<double> point(window.size());
    for (int64_t k = 0; k < tile.taps * tile.width; ++k) {
      const int64_t row = first_row + k / tile.width;
      const int64_t position = tile.first + k % tile.width;
      for (int64_t axis = rank - 1, tap = k / tile.width, rest = position; axis >= 0; --axis) {
        const WindowAxis& along = window[axis];
        point[axis] = static_cast<double>(along.position(rest % along.output, tap % along.taps)) +
                      shifts[(row * rank + axis) * positions + position];
        rest /= along.output;
        tap /= along.taps;
      }
      columns[k] =
          static_cast<T>(interpolate(plane, window, point.data()) * (mask ? mask[row * positions + position] : 1));
    }
  };
  multiply_columns<T>(context, x, context.input(1), y, fill_columns);
  add_bias<T>(context.optional_input(3), y);
}

void deform_conv_kernel(KernelContext& context) {
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> { deform_convolve<T>(context); });
}

// Entry `index` of a list attribute that has `count` entries if it is there.
int64_t list_entry(const Attributes& attributes, std::string_view name, size_t index, size_t count, int64_t least) {
  const Shape values(attributes.integers(name));
  if (values.empty()) return least;
  check(values.size() == count && values[index] >= least && values[index] <= INT32_MAX,
        "attribute '{}' must be {} values of at least {}, not {}", name, count, least, values);
  return values[index];
}

WindowAxis transposed_axis(const Attributes& attributes, size_t index, size_t rank, int64_t size, int64_t taps) {
  check(taps > 0 && taps <= INT32_MAX, "the kernel has size {} on spatial axis {}", taps, index);
  WindowAxis axis{.output = size,
                  .taps = taps,
                  .stride = list_entry(attributes, "strides", index, rank, 1),
                  .dilation = list_entry(attributes, "dilations", index, rank, 1)};
  const int64_t full =
      checked_add(checked_multiply(size - 1, axis.stride),
                  (taps - 1) * axis.dilation + 1 + list_entry(attributes, "output_padding", index, rank, 0));
  const auto given = attributes.as<ConvTransposeAttributes>();
  const size_t stated = given.output_shape.size();
  if (stated > 0 || given.pads_to_same()) {
    // Some exporters state the batch and channel sizes too.
    const size_t lead = stated == rank + 2 ? 2 : 0;
    axis.input = stated > 0 ? list_entry(attributes, "output_shape", lead + index, lead + rank, 0)
                            : checked_multiply(size, axis.stride);
    // An output larger than the windows reach grows at its end.
    const int64_t total = std::max<int64_t>(full - axis.input, 0);
    axis.pad_begin = given.auto_pad == WindowAttributes::AutoPad::kSameUpper ? total / 2 : total - total / 2;
  } else if (given.auto_pad == WindowAttributes::AutoPad::kValid) {
    axis.input = full;
  } else {
    axis.pad_begin = list_entry(attributes, "pads", index, 2 * rank, 0);
    axis.input = full - axis.pad_begin - list_entry(attributes, "pads", rank + index, 2 * rank, 0);
  }
  check(axis.input >= 0, "the pads leave nothing of spatial axis {}", index);
  axis.pad_end = full - axis.pad_begin - axis.input;
  return axis;
}

void conv_transpose_rule(ShapeContext& context) {
  require_common_type(context, kFloats, {1, 2});
  const auto [x, weights] = operand_shapes(context, 1);
  const int64_t groups = context.attributes().as<ConvAttributes>().groups;
  check(!differs(x[1], weights[0]), "the input has {} channels, but the weights, of shape {}, are for {}", x[1],
        weights, weights[0]);
  divide_evenly(weights[0], groups, "the number of channels");
  const Dims kernel = checked_kernel_shape(context.attributes(), weights);
  Dims shape{x[0], weights[1] * groups};
  require_shape(context, 2, {shape[1]}, "the bias");
  for (size_t i = 0; i < kernel.size(); ++i) {
    const bool known = x[i + 2].is_constant() && kernel[i].is_constant();
    shape.push_back(
        known ? transposed_axis(context.attributes(), i, kernel.size(), x[i + 2].value(), kernel[i].value()).input
              : Dim());
  }
  context.set_shape(0, std::move(shape));
}

// Adds what one tap gives at each position of the tile to where that tap falls.
template <class T>
void add_tap(const WindowTile& tile, int64_t tap, const T* values, T* plane) {
  for (int64_t i = 0; i < tile.width; ++i) {
    if (const int64_t offset = tile.offset(tap, i); offset >= 0) plane[offset] = kPlus(plane[offset], values[i]);
  }
}

template <class T>
void convolve_transposed(KernelContext& context, const Tensor& x, const Tensor& weights, Tensor& y) {
  const int64_t groups = context.attributes().as<ConvAttributes>().groups;
  const int64_t depth = x.dim(1) / groups;
  const int64_t filters_in_group = weights.dim(1);
  const int64_t x_plane = plane_size(x);
  const int64_t y_plane = plane_size(y);
  T* const result = y.mutable_values<T>().data();
  fill(y);
  const Window window = make_transposed_window(context.attributes(), x.shape(), spatial_sizes(weights));
  for_each_tile(context, window, [&](const WindowTile& tile) {
    for_each_item(context, y.dim(0) * y.dim(1), depth * tile.taps * tile.width, [&](int64_t plane, int /*worker*/) {
      const int64_t block = plane / filters_in_group;  // Counts the groups of all images.
      const T* const sources = x.values<T>().data() + block * depth * x_plane + tile.first;
      const T* const filter = weights.values<T>().data() +
                              (block % groups * depth * filters_in_group + plane % filters_in_group) * tile.taps;
      std::array<T, WindowTile::kMostPositions> values;
      for (int64_t tap = 0; tap < tile.taps; ++tap) {
        multiply_row(filter + tap, filters_in_group * tile.taps, sources, x_plane, depth, tile.width, values.data());
        add_tap(tile, tap, values.data(), result + plane * y_plane);
      }
    });
  });
  add_bias<T>(context.optional_input(2), y);
}

void conv_transpose_kernel(KernelContext& context) {
  dispatch(FloatTypes{}, context.output().type(),
           [&]<class T> { convolve_transposed<T>(context, context.input(0), context.input(1), context.output()); });
}

void col2im_rule(ShapeContext& context) {
  if (context.type(0) == DataType::kString) fail(ErrorCode::kUnsupported, "blocks of strings cannot be added up");
  const std::optional<Dims> image = context.elements(1);
  if (!image) return;
  require_no_negative_size(*image);
  const Dims block = context.elements(2).value_or(Dims(image->size()));
  const Dims& columns = context.shape(0, 3);
  Dims shape{columns[0], divide_evenly(columns[1], product(block), "the size of axis 1")};
  shape.append(image->begin(), image->end());
  const Dim blocks = product(window_output_shape(context.attributes(), shape, 1, block), 2);
  check(!differs(blocks, columns[2]), "the image takes {} blocks, but the input has {}", blocks, columns[2]);
  context.set_shape(0, std::move(shape));
}

void col2im_kernel(KernelContext& context) {
  DataType type = context.input(0).type();
  if (is_in(type, kIntegers | kBools)) type = DataType::kInt64;
  const Tensor x = context.scratch_converted(context.input(0), type);
  compute_as(context, type, context.output(), [&](Tensor& y) {
    const Window window = make_window(context.attributes(), y.shape(), to_ints(context.input(2)));
    dispatch(Types<float, double, int64_t, std::complex<float>, std::complex<double>>{}, type, [&]<class T> {
      const int64_t planes = y.dim(0) * y.dim(1);
      const int64_t columns = x.size() / planes;
      for_each_item(context, planes, columns, [&, count = x.dim(2)](int64_t index, int /*worker*/) {
        const T* const blocks = x.values<T>().data() + index * columns;
        T* const plane = y.mutable_values<T>().data() + index * plane_size(y);
        std::fill_n(plane, plane_size(y), T());
        for_each_tap_run(context, window, [&](const TapRun& run) {
          run.for_each([plane, values = blocks + run.tap * count](int64_t block, int64_t pixel) {
            plane[pixel] = kPlus(plane[pixel], values[block]);
          });
        });
      });
    });
  });
}

}  // namespace

Window make_transposed_window(const Attributes& attributes, const Shape& input, std::span<const int64_t> kernel_shape) {
  Window window;
  for (size_t i = 0; i < kernel_shape.size(); ++i) {
    window.push_back(transposed_axis(attributes, i, kernel_shape.size(), input[i + 2], kernel_shape[i]));
  }
  return window;
}

void set_convolution_shape(ShapeContext& context, size_t weights_index, size_t bias_index) {
  const auto [x, weights] = operand_shapes(context, weights_index);
  const int64_t groups = context.attributes().as<ConvAttributes>().groups;
  check(!differs(x[1], weights[1] * groups),
        "the input has {} channels, but weights of shape {} with group={} are for {}", x[1], weights, groups,
        weights[1] * groups);
  divide_evenly(weights[0], groups, "the number of filters");
  require_shape(context, bias_index, {weights[0]}, "the bias");
  context.set_shape(
      0, window_output_shape(context.attributes(), x, weights[0], checked_kernel_shape(context.attributes(), weights)));
}

void convolve(KernelContext& context, const Tensor& x, const Tensor& weights, const Tensor* bias, Tensor& y) {
  dispatch(Types<float, double, int32_t>{}, y.type(), [&]<class T> {
    const T* const data = x.values<T>().data();
    const int64_t channels = x.dim(1);
    const int64_t size = plane_size(x);
    multiply_columns<T>(context, x, weights, y,
                        [&](const WindowTile& tile, int64_t image, int64_t channel, T* columns) {
                          const T* const plane = data + (image * channels + channel) * size;
                          for (const int64_t offset : tile.offsets) *columns++ = offset < 0 ? 0 : plane[offset];
                        });
    add_bias<T>(bias, y);
  });
}

void add_convolution_ops(Registry& registry) {
  registry.add({.name = "Col2Im",
                .inputs = 3,
                .attributes = "dilations pads strides",
                .shape_rule = col2im_rule,
                .kernel = col2im_kernel,
                .shape_inputs = {1, 2},
                .traits = kWidens});
  registry.add({.name = "Conv",
                .inputs = {2, 3},
                .attributes = typed<ConvAttributes>,
                .shape_rule = conv_rule,
                .kernel = conv_kernel,
                .traits = kWidens | kContracts | kPerItem});
  registry.add({.name = "ConvTranspose",
                .inputs = {2, 3},
                .attributes = typed<ConvTransposeAttributes>,
                .shape_rule = conv_transpose_rule,
                .kernel = conv_transpose_kernel,
                .traits = kWidens | kContracts | kPerItem});
  registry.add({.name = "DeformConv",
                .inputs = {3, 5},
                .attributes = typed<DeformConvAttributes>,
                .shape_rule = deform_conv_rule,
                .kernel = deform_conv_kernel,
                .traits = kWidens});
}

}  // namespace ferrule
