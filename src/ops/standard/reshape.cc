// Operators that read a shape, or give the same elements another one.
#include <algorithm>

#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

void copy_kernel(KernelContext& context) { store(context.input(0), context.output()); }

void reshape_rule(ShapeContext& context) {
  const std::optional<Dims> requested = context.elements(1);
  if (!requested) return;
  const std::optional<Dims>& input = context.input(0).shape;
  const bool allow_zero = context.attributes().as<ReshapeAttributes>().allows_zero;
  Dims shape = *requested;
  std::optional<size_t> free_axis;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !allow_zero) {
      check(!input || axis < input->size(), "the 0 at position {} of {} has no size to copy", axis, *requested);
      shape[axis] = input ? (*input)[axis] : Dim();
    } else if (shape[axis] == -1) {
      check(!free_axis, "the shape {} has more than one -1", *requested);
      free_axis = axis;
      shape[axis] = 1;
    } else if (!shape[axis].is_constant()) {
      // It may turn out to be 0 or -1, which stand for other sizes.
      const bool zero_is_safe = allow_zero || (input && (axis >= input->size() || (*input)[axis] == shape[axis]));
      if (!zero_is_safe || !shape[axis].is_never_negative()) shape[axis] = Dim();
    }
    check(!is_negative(shape[axis]), "the shape {} has a negative size", *requested);
  }
  const Dim count = input ? product(*input) : Dim();
  if (free_axis) {
    const Dim others = product(shape);
    check(others != 0, "the -1 in {} could be any size, because another size is 0", *requested);
    shape[*free_axis] = count / others;
  }
  if (input) check(!differs(count, product(shape)), "cannot reshape {} to {}", *input, *requested);
  context.set_shape(0, std::move(shape));
}

void flatten_rule(ShapeContext& context) {
  context.set_shape(0, Dims(2));
  const Dims& shape = context.shape(0);
  const int64_t given = context.attributes().as<FlattenAttributes>().axis;
  const size_t axis = given == std::ssize(shape) ? shape.size() : normalize_axis(given, shape.size());
  context.set_shape(0, {product(shape, 0, axis), product(shape, axis)});
}

void squeeze_rule(ShapeContext& context) {
  const Dims& input = context.shape(0);
  const Axes axes = context.has_input(1) ? normalize_axes(context.ints(1), input.size()) : Axes();
  const bool has_axes = !axes.empty();
  Dims shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!has_axes && !input[axis].is_constant()) return;
    if (has_axes ? std::ranges::count(axes, axis) == 0 : input[axis] != 1) {
      shape.push_back(input[axis]);
    } else {
      check(!differs(input[axis], 1), "cannot squeeze axis {} of {}, because its size is not 1", axis, input);
    }
  }
  context.set_shape(0, std::move(shape));
}

void unsqueeze_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Axes given = context.ints(1);
  Axes axes = normalize_axes(given, shape.size() + given.size());
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  context.set_shape(0, std::move(shape));
}

void size_rule(ShapeContext& context) {
  context.output() = ValueInfo::of(DataType::kInt64, {});
  context.output().elements = Dims{product(context.shape(0))};
}

void size_kernel(KernelContext& context) { context.output().mutable_values<int64_t>()[0] = context.input(0).size(); }

// The axes that Shape reports, as [first, last).
std::pair<int64_t, int64_t> reported_axes(const Attributes& attributes, int64_t rank) {
  const auto clamp = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t first = clamp(attributes.as<ShapeAttributes>().start);
  return {first, std::max(first, clamp(attributes.as<ShapeAttributes>().end))};
}

void shape_rule(ShapeContext& context) {
  context.output() = {.type = DataType::kInt64, .shape = Dims(1)};
  const Dims& shape = context.shape(0);
  const auto [first, last] = reported_axes(context.attributes(), std::ssize(shape));
  context.set_shape(0, {last - first});
  context.output().elements = Dims(shape.begin() + first, shape.begin() + last);
}

void shape_kernel(KernelContext& context) {
  const Shape& shape = context.input(0).shape();
  const auto [first, last] = reported_axes(context.attributes(), std::ssize(shape));
  std::copy(shape.begin() + first, shape.begin() + last, context.output().mutable_values<int64_t>().begin());
}

std::vector<Edge*> expand_identity(const GraphBuilder& /*build*/, const Node& node) { return node.inputs(); }

}  // namespace

void add_reshape_ops(Registry& registry) {
  registry.add({.name = "Identity", .expand = expand_identity});
  registry.add({.name = "Reshape",
                .inputs = 2,
                .attributes = typed<ReshapeAttributes>,
                .shape_rule = reshape_rule,
                .kernel = copy_kernel,
                .shape_inputs = {1},
                .moved_inputs = {0}});
  registry.add({.name = "Flatten",
                .attributes = typed<FlattenAttributes>,
                .shape_rule = flatten_rule,
                .kernel = copy_kernel,
                .moved_inputs = {0}});
  registry.add({.name = "Squeeze",
                .inputs = {1, 2},
                .shape_rule = squeeze_rule,
                .kernel = copy_kernel,
                .shape_inputs = {1},
                .moved_inputs = {0}});
  registry.add({.name = "Unsqueeze",
                .inputs = 2,
                .shape_rule = unsqueeze_rule,
                .kernel = copy_kernel,
                .shape_inputs = {1},
                .moved_inputs = {0}});
  registry.add({.name = "Size", .shape_rule = size_rule, .kernel = size_kernel, .traits = kReadsOnlyShapes});
  registry.add({.name = "Shape",
                .attributes = typed<ShapeAttributes>,
                .shape_rule = shape_rule,
                .kernel = shape_kernel,
                .traits = kReadsOnlyShapes});
}

}  // namespace ferrule
