// Operators that only move elements.
#include "ops/slice.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensors transposed(const Backward& b) {
  const std::span order = b.attributes().as<TransposeAttributes>().order;
  Axes inverse(b.x().rank());
  for (int64_t i = 0; i < b.x().rank(); ++i)
    inverse[order.empty() ? b.x().rank() - 1 - i : normalize_axis(order[i], order.size())] = i;
  return {permute(b.g(), inverse)};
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
  if (b.attributes().as<PadAttributes>().mode != PadAttributes::Mode::kConstant) return traced_back(b, 1);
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

}  // namespace

// Fillers are 0, so the numbers start at 1.
Tensors traced_back(const Backward& b, size_t moved) {
  const auto number = [](int64_t value) { return Tensor::scalar(static_cast<double>(value)); };
  Tensors inputs(b.inputs.begin(), b.inputs.end());
  Shape sizes{1};
  int64_t count = 1;
  for (Tensor& input : std::span(inputs).first(moved)) {
    sizes.push_back(input.size());
    input = with_shape(op("Range", {number(count), number(count + input.size()), number(1)}), input.shape());
    count += input.size();
  }
  for (Tensor& input : inputs) input = is_defined(input) ? input.to(Device()) : input;
  if (b.operation.is("Pad") && inputs.size() > 2) inputs[2] = {};
  const Tensor sources = cast(run(b.operation, inputs)[0], DataType::kInt64);
  Tensors results = split(index_add({count}, 0, sources, b.g()), sizes);
  results.erase(results.begin());
  for (size_t i = 0; i < moved; ++i) results[i] = with_shape(results[i], b.x(i).shape());
  return results;
}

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
  table["Pad"] = {padded};
  for (const char* name : {"CenterCropPad", "Compress", "DepthToSpace", "MaxUnpool", "ReverseSequence", "SpaceToDepth"})
    table[name] = {[](B b) { return traced_back(b, 1); }};
  table["TensorScatter"] = {[](B b) { return traced_back(b, 2); }};
  table["Trilu"] = {[](B b) { return Tensors{op("Trilu", {b.g(), b.x(1)}, b.attributes())}; }};
}

}  // namespace ferrule::train
