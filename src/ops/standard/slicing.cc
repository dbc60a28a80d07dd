// Operators that cut tensors apart and join them.
#include "ops/standard/slicing.h"

#include <algorithm>

#include "core/convert.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/slice.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

SliceAxis slice_axis(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size == 0) return {};
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, last);
  step = std::clamp(step, -size, size);
  const int64_t distance = step > 0 ? end - start : start - end;
  if (distance <= 0) return {};
  const int64_t count = (distance - 1) / std::abs(step) + 1;
  return {.start = start, .step = count > 1 ? step : 1, .count = count};
}

Dim sliced_size(const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  check(step != 0, "a step cannot be 0");
  if (size.is_constant() && start.is_constant() && end.is_constant() && step.is_constant()) {
    return slice_axis(size.value(), start.value(), end.value(), step.value()).count;
  }
  const bool reaches_end = end == size || (end.is_constant() && end.value() > INT64_MAX / 2);
  return start == 0 && step == 1 && reaches_end ? size : Dim();
}

void slice_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  context.set_shape(0, Dims(shape.size()));
  const std::optional<Dims> starts = context.elements(1);
  if (!starts) return;
  const size_t count = starts->size();
  const Axes axes = normalize_axes(context.has_input(3) ? context.ints(3) : natural_order(count), shape.size());
  const Dims ends = context.elements(2).value_or(Dims(count));
  const Dims steps = context.has_input(4) ? context.elements(4).value_or(Dims(count)) : Dims(count, 1);
  check(ends.size() == count && axes.size() == count && steps.size() == count,
        "there are {} starts, {} ends, {} axes and {} steps", count, ends.size(), axes.size(), steps.size());
  for (size_t i = 0; i < count; ++i) shape[axes[i]] = sliced_size(shape[axes[i]], (*starts)[i], ends[i], steps[i]);
  context.set_shape(0, std::move(shape));
}

void slice_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const SmallVector<SliceAxis> slice =
      make_slice(x.shape(), context.input(1), context.input(2), context.optional_input(3), context.optional_input(4));
  Strides strides = x.strides();
  int64_t offset = 0;
  for (size_t axis = 0; axis < slice.size(); ++axis) {
    offset += slice[axis].start * strides[axis];
    strides[axis] *= slice[axis].step;
  }
  copy_view(x, offset, strides, context.output());
}

void read_part(const Tensor& whole, size_t axis, int64_t start, Tensor& part) {
  copy_view(whole, start * whole.strides()[axis], whole.strides(), part);
}

void write_part(const Tensor& part, size_t axis, int64_t start, Tensor& whole) {
  if (part.size() == 0) return;
  const size_t size = element_size(whole.type());
  copy_strided(part.shape(), size, part.data(), part.strides(),
               mutable_raw_elements<std::byte>(whole) + start * whole.strides()[axis] * size, whole.strides());
}

// The size of one of `parts` parts that are as equal as they can be: only the last ones are smaller.
Dim equal_part(const Dim& size, int64_t parts, int64_t index) {
  if (!size.is_constant()) return size / parts;
  const int64_t usual = size.value() / parts + (size.value() % parts != 0 ? 1 : 0);
  return std::clamp<int64_t>(size.value() - index * usual, 0, usual);
}

void split_rule(ShapeContext& context) {
  const auto parts = static_cast<int64_t>(context.num_outputs());
  const int64_t stated = context.attributes().as<SplitAttributes>().num_outputs.value_or(parts);
  check(stated == parts, "attribute 'num_outputs' is {}, but there are {} outputs", stated, parts);
  Dims shape = context.shape(0);
  const int axis = normalize_axis(context.attributes().as<SplitAttributes>().axis, shape.size());
  const Dim whole = shape[axis];
  Dims sizes;
  if (context.has_input(1)) {
    sizes = context.elements(1).value_or(Dims(parts));
    check(std::ssize(sizes) == parts && std::ranges::none_of(sizes, is_negative), "{} are not the sizes of {} outputs",
          sizes, parts);
  }
  Dim total = 0;
  for (int64_t i = 0; i < parts; ++i) {
    shape[axis] = context.has_input(1) ? sizes[i] : equal_part(whole, parts, i);
    total = total + shape[axis];
    context.set_shape(i, shape);
  }
  check(!differs(total, whole), "the sizes {} do not add up to {}, the size of axis {}", sizes, whole, axis);
}

void split_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const int axis = normalize_axis(context.attributes().as<SplitAttributes>().axis, x.shape().size());
  const Tensor sizes = context.has_input(1) ? context.scratch_converted(context.input(1), DataType::kInt64) : Tensor();
  const auto parts = static_cast<int64_t>(context.num_outputs());
  int64_t start = 0;
  for (int64_t i = 0; i < parts; ++i) {
    if (context.has_output(i)) read_part(x, axis, start, context.output(i));
    start += context.has_input(1) ? sizes.values<int64_t>()[i] : equal_part(x.dim(axis), parts, i).value();
  }
}

// Makes `whole` the shape that results from appending `part` to it.
void append_shape(Dims& whole, const Dims& part, size_t axis) {
  bool fits = part.size() == whole.size();
  for (size_t i = 0; fits && i < part.size(); ++i) fits = i == axis || !differs(whole[i], part[i]);
  check(fits, "cannot join {} and {} along axis {}", whole, part, axis);
  for (size_t i = 0; i < part.size(); ++i) whole[i] = i == axis ? whole[i] + part[i] : better_known(whole[i], part[i]);
}

void concat_rule(ShapeContext& context) {
  std::optional<Dims> shape;
  bool all_known = true;
  int axis = 0;
  for (size_t i = 0; i < context.num_inputs(); ++i) {
    context.require_same_type(0, i);
    const std::optional<Dims>& part = context.input(i).shape;
    if (!part) {
      all_known = false;
    } else if (shape) {
      append_shape(*shape, *part, axis);
    } else {
      shape = part;
      axis = normalize_axis(context.attributes().as<ConcatAttributes>().axis, part->size());
    }
  }
  if (shape && !all_known) (*shape)[axis] = Dim();
  context.output().shape = std::move(shape);
}

void concat_kernel(KernelContext& context) {
  Tensor& y = context.output();
  const int axis = normalize_axis(context.attributes().as<ConcatAttributes>().axis, y.shape().size());
  int64_t start = 0;
  for (size_t i = 0; i < context.num_inputs(); ++i) {
    write_part(context.input(i), axis, start, y);
    start += context.input(i).dim(axis);
  }
}

}  // namespace

SmallVector<SliceAxis> make_slice(const Shape& data, const Tensor& starts, const Tensor& ends, const Tensor* axes,
                                  const Tensor* steps) {
  const Shape firsts = to_ints(starts);
  const Shape lasts = to_ints(ends);
  const Axes sliced = normalize_axes(axes ? to_ints(*axes) : natural_order(firsts.size()), data.size());
  const Shape strides = steps ? to_ints(*steps) : Shape(firsts.size(), 1);
  check(lasts.size() == firsts.size() && sliced.size() == firsts.size() && strides.size() == firsts.size(),
        "the starts, ends, axes and steps must have one length");
  SmallVector<SliceAxis> slice;
  for (const int64_t size : data) slice.push_back({.count = size});
  for (size_t i = 0; i < sliced.size(); ++i) {
    check(strides[i] != 0, "a step cannot be 0");
    slice[sliced[i]] = slice_axis(data[sliced[i]], firsts[i], lasts[i], strides[i]);
  }
  return slice;
}

Tensor cut(const Tensor& tensor, size_t axis, int64_t start, int64_t count) {
  Shape shape = tensor.shape();
  shape[axis] = count;
  Tensor part = Tensor::empty(tensor.type(), shape);
  read_part(tensor, axis, start, part);
  TensorInternals::own_strings(part);
  return part;
}

Tensor cut_one(const Tensor& tensor, size_t axis, int64_t position) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + axis);
  return cut(tensor, axis, position, 1).reshaped(shape);
}

Tensor concatenate(const KernelContext& context, std::span<const Value> parts, int64_t axis, bool new_axis) {
  const Tensor& first = parts.front().tensor();
  axis = normalize_axis(axis, first.shape().size() + (new_axis ? 1 : 0));
  const auto shape_of = [&](const Value& part) {
    Shape shape = part.tensor().shape();
    check(shape.size() == first.shape().size() && part.tensor().type() == first.type(), "cannot join {}{} and {}{}",
          first.type(), first.shape(), part.tensor().type(), shape);
    if (new_axis) shape.insert(shape.begin() + axis, 1);
    return shape;
  };
  Dims dims = to_dims(shape_of(parts.front()));
  for (const Value& part : parts.subspan(1)) append_shape(dims, to_dims(shape_of(part)), axis);
  Tensor whole = context.new_tensor(first.type(), exact_shape({.type = first.type(), .shape = dims}));
  int64_t start = 0;
  for (const Value& part : parts) {
    const Tensor tensor = part.tensor().reshaped(shape_of(part));
    write_part(tensor, axis, start, whole);
    start += tensor.dim(axis);
  }
  TensorInternals::own_strings(whole);
  return whole;
}

void add_slicing_ops(Registry& registry) {
  registry.add({.name = "Concat",
                .inputs = {1, Arity::kAny},
                .attributes = typed<ConcatAttributes>,
                .shape_rule = concat_rule,
                .kernel = concat_kernel,
                .moved_inputs = InputSet::all()});
  registry.add({.name = "Slice",
                .inputs = {3, 5},
                .shape_rule = slice_rule,
                .kernel = slice_kernel,
                .shape_inputs = {1, 2, 3, 4},
                .moved_inputs = {0}});
  registry.add({.name = "Split",
                .inputs = {1, 2},
                .outputs = {0, Arity::kAny},
                .attributes = typed<SplitAttributes>,
                .shape_rule = split_rule,
                .kernel = split_kernel,
                .shape_inputs = {1},
                .moved_inputs = {0}});
}

}  // namespace ferrule
