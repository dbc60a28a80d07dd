#include "onnx/experimental_operators.h"

#include <algorithm>

namespace ferrule::onnx {
namespace {

// alpha * activation(beta * x)
void scale_around(Upgrade& old, std::string_view activation) {
  Edge* inner = old.build.op("Mul", {old.input(0), old.like_input(old.take_real("beta", 1))});
  old.results = {old.build.op("Mul", {old.build.op(activation, {inner}), old.like_input(old.take_real("alpha", 1))})};
}

}  // namespace

void affine(Upgrade& old) {
  Edge* scaled = old.build.op("Mul", {old.input(0), old.like_input(old.take_real("alpha", 1))});
  old.results = {old.build.op("Add", {scaled, old.like_input(old.take_real("beta", 0))})};
}

void image_scaler(Upgrade& old) {
  Edge* scaled = old.build.op("Mul", {old.input(0), old.like_input(old.take_real("scale", 1))});
  const std::span<const float> bias = old.attributes().reals("bias");
  old.results = {bias.empty()
                     ? scaled
                     : old.build.op("Add", {scaled, old.like_input(Tensor::of({std::ssize(bias), 1, 1}, bias))})};
}

// The border lists left, top, right and bottom. A height and a width, as 'scale', replace the last two.
void crop(Upgrade& old) {
  const Shape border(old.attributes().integers("border"));
  const Shape size(old.attributes().integers("scale"));
  const auto is_size = [](int64_t value) { return value >= 0 && value <= INT32_MAX; };
  require(border.size() == 4 && std::ranges::all_of(border, is_size), "attribute 'border' must be four sizes, not {}",
          border);
  require((size.empty() || size.size() == 2) && std::ranges::all_of(size, is_size),
          "attribute 'scale' must be a height and a width, not {}", size);
  const auto end = [&](size_t axis) {
    if (!size.empty()) return border[1 - axis] + size[axis];
    return border[3 - axis] > 0 ? -border[3 - axis] : INT64_MAX;
  };
  const GraphBuilder& build = old.build;
  old.results = {build.op(
      "Slice", {old.input(0), build.ints({border[1], border[0]}), build.ints({end(0), end(1)}), build.ints({2, 3})})};
}

void normalization_by_flags(Upgrade& old) {
  const Shape axes = old.take_integer("across_channels", 0) != 0 ? Shape{0, 1, 2, 3} : Shape{0, 2, 3};
  if (old.take_integer("normalize_variance", 1) != 0) return old.set_default({"axes", axes});
  old.results = {old.build.op("Sub", {old.input(0), old.build.op("ReduceMean", {old.input(0), old.build.ints(axes)})})};
}

void parametric_softplus(Upgrade& old) { scale_around(old, "Softplus"); }

void scale(Upgrade& old) {
  old.results = {old.build.op("Mul", {old.input(0), old.like_input(old.take_real("scale", 1))})};
}

void scaled_tanh(Upgrade& old) { scale_around(old, "Tanh"); }

}  // namespace ferrule::onnx
