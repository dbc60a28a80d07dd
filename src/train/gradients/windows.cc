// Convolution and pooling. A convolution relates an image, weights and a result, and the gradient of each of the three
// functions here is made of the other two.
#include <algorithm>
#include <ranges>

#include "ops/fused/gradients.h"
#include "ops/transposed_window.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

class Convolution {
 public:
  Convolution(Window window, int64_t groups) : window_(std::move(window)), groups_(groups) {}

  Tensor result(const Tensor& image, const Tensor& weights) const {
    Tensor whole = op("Conv", {image, weights}, attributes());
    for (size_t i = 0; i < window_.size(); ++i) {
      const auto axis = static_cast<int64_t>(2 + i);
      if (whole.dim(axis) > window_[i].output) whole = slice(whole, axis, 0, window_[i].output);
    }
    return whole;
  }

  Tensor image(const Tensor& result, const Tensor& weights) const {
    const bool is_depthwise = groups_ == weights.dim(0) && weights.dim(1) == 1;
    if ((groups_ == 1 || is_depthwise) && std::ranges::all_of(window_, can_be_flipped))
      return convolve_flipped(result, weights);
    Attributes all = attributes();
    all.set({"output_padding", each([](const WindowAxis& axis) { return std::max<int64_t>(-overhang(axis), 0); })});
    return op("ConvTranspose", {result, weights}, all);
  }

  Tensor weights(const Tensor& image, const Tensor& result) const {
    return own_op(kConvWeightGradient, {image, result}, attributes());
  }

 private:
  static int64_t reach(const WindowAxis& axis) { return (axis.taps - 1) * axis.dilation; }
  // How far the last window goes beyond the image. Negative if it stops short.
  static int64_t overhang(const WindowAxis& axis) {
    return axis.position(axis.output - 1, axis.taps - 1) + 1 - axis.input;
  }
  static bool can_be_flipped(const WindowAxis& axis) {
    return axis.stride == 1 && axis.pad_begin <= reach(axis) && overhang(axis) <= reach(axis);
  }

  template <class Field>
  Shape each(Field field) const {
    Shape values;
    for (const WindowAxis& axis : window_) values.push_back(std::invoke(field, axis));
    return values;
  }

  template <class Begin, class End>
  Shape pads(Begin begin, End end) const {
    Shape both = each(begin);
    for (const int64_t pad : each(end)) both.push_back(pad);
    return both;
  }

  Attributes attributes() const {
    return {{"kernel_shape", each(&WindowAxis::taps)},
            {"strides", each(&WindowAxis::stride)},
            {"dilations", each(&WindowAxis::dilation)},
            {"pads",
             pads(&WindowAxis::pad_begin, [](const WindowAxis& axis) { return std::max<int64_t>(overhang(axis), 0); })},
            {"group", groups_}};
  }

  // With a stride of 1 the reverse is a convolution too, and those have the better kernels.
  Tensor convolve_flipped(const Tensor& result, const Tensor& weights) const {
    const Tensor backwards = ints(Shape(window_.size(), -1));
    const Tensor flipped =
        op("Slice", {groups_ == 1 ? transpose(weights, 0, 1) : weights, backwards,
                     ints(Shape(window_.size(), INT64_MIN)), ints(axes_between(2, weights.rank())), backwards});
    const Shape full = pads([](const WindowAxis& axis) { return reach(axis) - axis.pad_begin; },
                            [](const WindowAxis& axis) { return reach(axis) - overhang(axis); });
    return op("Conv", {result, flipped},
              {{"dilations", each(&WindowAxis::dilation)}, {"pads", full}, {"group", groups_}});
  }

  Window window_;
  int64_t groups_;
};

std::span<const int64_t> taps_of(const Tensor& weights) { return std::span(weights.shape()).subspan(2); }

Tensor bias_gradient(const Backward& b) { return b.wants(2) ? sum(b.g(), all_but_channels(b.y())) : Tensor(); }

Tensors convolved(const Backward& b) {
  const Convolution conv(make_window(b.attributes(), b.x().shape(), taps_of(b.x(1))),
                         b.attributes().as<ConvAttributes>().groups);
  return {b.wants(0) ? conv.image(b.g(), b.x(1)) : Tensor(), b.wants(1) ? conv.weights(b.x(), b.g()) : Tensor(),
          bias_gradient(b)};
}

Tensors transposed_convolution(const Backward& b) {
  const Convolution conv(make_transposed_window(b.attributes(), b.x().shape(), taps_of(b.x(1))),
                         b.attributes().as<ConvAttributes>().groups);
  return {b.wants(0) ? conv.result(b.g(), b.x(1)) : Tensor(), b.wants(1) ? conv.weights(b.g(), b.x()) : Tensor(),
          bias_gradient(b)};
}

Tensors of_weight_gradient(const Backward& b) {
  const Convolution conv(gradient_window(b.attributes(), b.x(0).shape(), b.x(1).shape()),
                         b.attributes().as<ConvAttributes>().groups);
  return {b.wants(0) ? conv.image(b.x(1), b.g()) : Tensor(), b.wants(1) ? conv.result(b.x(0), b.g()) : Tensor()};
}

Tensors averaged(const Backward& b) {
  const DataType type = b.x().type();
  const Shape taps = b.attributes().as<WindowAttributes>().kernel_shape;
  const Window window = make_window(b.attributes(), b.x().shape(), taps);
  const auto ones_of = [&](int64_t leading, std::span<const int64_t> sizes) {
    Shape shape{leading, 1};
    shape.append(sizes.begin(), sizes.end());
    return filled(type, shape, 1, b.x().device());
  };
  // On an image of ones, the average over the sum is the weight of each window, however padding is counted.
  const Tensor image = ones_of(1, taps_of(b.x()));
  const Tensor weights =
      op("AveragePool", {image}, b.attributes()) / maximum(Convolution(window, 1).result(image, ones_of(1, taps)), 1);
  return {Convolution(window, b.x().dim(1)).image(b.g() * weights, ones_of(b.x().dim(1), taps))};
}

Tensors of_pooled_norms(const Backward& b) {
  const auto lower_power = static_cast<double>(b.attributes().as<GlobalLpPoolAttributes>().power - 1);
  Tensor shares = b.g() / pow(where(eq(b.y(), 0), 1, b.y()), lower_power);
  if (b.operation.is("LpPool")) {
    const std::span taps = b.attributes().as<WindowAttributes>().kernel_shape;
    const Convolution sums(make_window(b.attributes(), b.x().shape(), taps), b.x().dim(1));
    Shape filters{b.x().dim(1), 1};
    filters.append(taps.begin(), taps.end());
    shares = sums.image(shares, filled(shares.type(), filters, 1, shares.device()));
  }
  return {shares * op("Sign", {b.x().detach()}) * pow(abs(b.x()), lower_power)};
}

// This is im2col. Taps in the padding read a zero that follows each plane.
Tensors of_columns(const Backward& b) {
  const Window window = make_window(b.attributes(), b.y().shape(), b.integers(2));
  const Tensor planes = flatten(b.g(), 2);
  Shape pixels(element_count(b.integers(2)) * b.x().dim(2));
  for (int64_t i = 0; i < std::ssize(pixels); ++i)
    pixels[i] = input_offset(window, i % b.x().dim(2), i / b.x().dim(2)).value_or(planes.dim(2));
  return {with_shape(index_select(op("Pad", {planes, ints({0, 0, 0, 0, 0, 1})}), 2, ints(pixels)), b.x().shape())};
}

Tensors of_max_pool_gradient(const Backward& b) {
  Attributes attributes = b.attributes();
  attributes.erase("storage_order");
  const Tensor indices = run({.op_type = "MaxPool", .attributes = attributes}, std::array{b.x().detach()}, 2)[1];
  return {{}, index_select(flatten(b.g()), 0, indices)};
}

}  // namespace

void add_window_gradients(Gradients& table) {
  table["Conv"] = {convolved, kInputs};
  table["ConvTranspose"] = {transposed_convolution, kInputs};
  table[kConvWeightGradient] = {of_weight_gradient, kInputs};
  table["AveragePool"] = {averaged};
  table["LpPool"] = table["GlobalLpPool"] = {of_pooled_norms, kBoth};
  table["Col2Im"] = {of_columns};
  table["MaxPool"] = {
      .rule =
          [](const Backward& b) { return Tensors{own_op(kMaxPoolGradient, {b.x().detach(), b.g()}, b.attributes())}; },
      .reads = kInputs,
      .most_outputs = 2};
  table[kMaxPoolGradient] = {of_max_pool_gradient, kInputs};
}

}  // namespace ferrule::train
