// Operators that only move elements.
#include "ops/slice.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensor zeros_like(const Tensor& x) { return filled(x.type(), x.shape(), 0, x.device()); }

Tensors transposed(const Backward& b) {
  const std::span order = b.attributes().as<TransposeAttributes>().order;
  Axes inverse(b.x().rank());
  for (int64_t i = 0; i < b.x().rank(); ++i)
    inverse[order.empty() ? b.x().rank() - 1 - i : normalize_axis(order[i], order.size())] = i;
  return {permute(b.g(), inverse)};
}

// The reverse of index_select: sums the slices of `values` into their places along an axis of `shape`.
Tensor index_add(const Shape& shape, int64_t axis, const Tensor& indices, const Tensor& values) {
  Shape flat = shape;
  flat[axis] = indices.size();
  Shape leading = shape;
  std::swap(leading[0], leading[axis]);
  const Tensor sums = op(
      "ScatterND",
      {filled(values.type(), leading, 0, values.device()),
       with_shape(cast(indices, DataType::kInt64), {indices.size(), 1}), transpose(with_shape(values, flat), 0, axis)},
      {{"reduction", "add"}});
  return transpose(sums, 0, axis);
}

Tensors sliced(const Backward& b) {
  const auto given = [&](size_t index) { return ints(b.integers(index)); };
  const Tensor axes = given(3);
  const Tensor steps = given(4);
  const SmallVector<SliceAxis> parts =
      make_slice(b.x().shape(), given(1), given(2), b.has(3) ? &axes : nullptr, b.has(4) ? &steps : nullptr);
  Tensor result = b.g();
  Shape pads(2 * parts.size());
  for (size_t axis = 0; axis < parts.size(); ++axis) {
    const auto [start, step, count] = std::tuple(parts[axis].start, parts[axis].step, parts[axis].count);
    if (count == 0) return {zeros_like(b.x())};
    if (step == 1) {
      pads[axis] = start;
      pads[parts.size() + axis] = b.x().shape()[axis] - start - count;
      continue;
    }
    Shape indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = start + i * step;
    Shape shape = result.shape();
    shape[axis] = b.x().shape()[axis];
    result = index_add(shape, static_cast<int64_t>(axis), ints(indices), result);
  }
  return {result.shape() == b.x().shape() ? result : op("Pad", {result, ints(pads)})};
}

Tensors padded(const Backward& b) {
  Shape pads = b.integers(1);
  for (int64_t& pad : pads) pad = -pad;
  const Tensor inner = op("Pad", {b.g(), ints(pads), {}, b.x(3)});
  return {inner, {}, b.wants(2) ? sum(b.g()) - sum(inner) : Tensor()};
}

Tensors concatenated(const Backward& b) {
  Shape sizes;
  for (const Tensor& part : b.inputs) sizes.push_back(part.dim(b.axis<ConcatAttributes>()));
  return split(b.g(), sizes, b.axis<ConcatAttributes>());
}

Tensors was_split(const Backward& b) {
  Tensors parts;
  for (size_t i = 0; i < b.outputs.size(); ++i) parts.push_back(b.g(i));
  return {concat(parts, b.axis<SplitAttributes>())};
}

Tensors tiled(const Backward& b) {
  Shape apart;
  Axes repeats;
  for (int64_t axis = 0; axis < b.x().rank(); ++axis) {
    repeats.push_back(std::ssize(apart));
    apart.push_back(b.integers(1)[axis]);
    apart.push_back(b.x().dim(axis));
  }
  return {sum(with_shape(b.g(), apart), repeats)};
}

bool adds(const Attributes& attributes) {
  return attributes.as<ScatterAttributes>().reduction == ScatterAttributes::Reduction::kAdd;
}
bool adds_or_replaces(const Attributes& attributes) {
  return adds(attributes) || attributes.as<ScatterAttributes>().reduction == ScatterAttributes::Reduction::kNone;
}

Tensors scattered_elements(const Backward& b) {
  const Attributes axis{{"axis", b.axis<ScatterElementsAttributes>()}};
  return {adds(b.attributes()) ? b.g() : op("ScatterElements", {b.g(), b.x(1), zeros_like(b.x(2))}, axis),
          {},
          op("GatherElements", {b.g(), b.x(1)}, axis)};
}

Tensors scattered_slices(const Backward& b) {
  return {adds(b.attributes()) ? b.g() : op("ScatterND", {b.g(), b.x(1), zeros_like(b.x(2))}),
          {},
          op("GatherND", {b.g(), b.x(1)})};
}

}  // namespace

void add_layout_gradients(Gradients& table) {
  using B = const Backward&;
  for (const char* name : {"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
    table[name] = {[](B b) { return Tensors{with_shape(b.g(), b.x().shape())}; }};
  table["Expand"] = {[](B b) { return Tensors{b.g()}; }};
  table["Transpose"] = {transposed};
  table["Slice"] = {sliced};
  table["Concat"] = {concatenated};
  table["Split"] = {.rule = was_split, .most_outputs = SIZE_MAX};
  table["Tile"] = {tiled};
  table["Pad"] = {.rule = padded,
                  .covers = [](const Attributes& given) { return given.text("mode", "constant") == "constant"; }};
  table["Trilu"] = {[](B b) { return Tensors{op("Trilu", {b.g(), b.x(1)}, b.attributes())}; }};
  table["Gather"] = {[](B b) { return Tensors{index_add(b.x().shape(), b.axis<GatherAttributes>(), b.x(1), b.g())}; }};
  table["GatherElements"] = {[](B b) {
    return Tensors{op("ScatterElements", {zeros_like(b.x()), b.x(1), b.g()},
                      {{"axis", b.axis<GatherAttributes>()}, {"reduction", "add"}})};
  }};
  table["GatherND"] = {
      .rule = [](B b) { return Tensors{op("ScatterND", {zeros_like(b.x()), b.x(1), b.g()}, {{"reduction", "add"}})}; },
      .covers = [](const Attributes& given) { return given.as<GatherNdAttributes>().batch_axes == 0; }};
  table["ScatterElements"] = {.rule = scattered_elements, .covers = adds_or_replaces};
  table["ScatterND"] = {.rule = scattered_slices, .covers = adds_or_replaces};
}

}  // namespace ferrule::train
