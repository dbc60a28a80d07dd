// Operators that reorder, repeat or pad the elements of one tensor.
#include <algorithm>

#include "core/convert.h"
#include "core/tensor_internals.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

Axes permutation_of(const Attributes& attributes, size_t rank) {
  const std::span<const int64_t> given = attributes.as<TransposeAttributes>().order;
  if (given.empty()) {
    Axes reversed = natural_order(rank);
    std::ranges::reverse(reversed);
    return reversed;
  }
  const Axes axes(given);
  check(std::ranges::is_permutation(axes, natural_order(rank)), "{} is not a permutation of {} axes", axes, rank);
  return axes;
}

void transpose_rule(ShapeContext& context) {
  if (const size_t rank = context.attributes().as<TransposeAttributes>().order.size(); rank > 0)
    context.set_shape(0, Dims(rank));
  const Dims& input = context.shape(0);
  Dims shape;
  for (const int64_t axis : permutation_of(context.attributes(), input.size())) shape.push_back(input[axis]);
  context.set_shape(0, std::move(shape));
}

void transpose_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  copy_permuted(x, x.shape(), permutation_of(context.attributes(), x.shape().size()), context.output());
}

void expand_rule(ShapeContext& context) {
  const std::optional<Dims> requested = context.elements(1);
  if (!requested) return;
  require_no_negative_size(*requested);
  context.set_shape(0, broadcast(context.shape(0), *requested));
}

void expand_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  copy_view(x, 0, broadcast_strides(x.shape(), context.output().shape()), context.output());
}

void tile_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Dims repeats = context.elements(1).value_or(Dims(shape.size()));
  check(repeats.size() == shape.size() && std::ranges::none_of(repeats, is_negative),
        "the repeats {} must be one count for each axis of {}", repeats, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * repeats[axis];
  context.set_shape(0, std::move(shape));
}

void tile_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  remap(context, x, context.output(), nullptr, [&](size_t axis, int64_t index) { return index % x.shape()[axis]; });
}

using PadMode = PadAttributes::Mode;

PadMode pad_mode(const Attributes& attributes) { return attributes.as<PadAttributes>().mode; }

void pad_rule(ShapeContext& context) {
  context.require_same_type(0, 2);
  if (context.has_input(2) && context.input(2).dim(0) != 0) require_single_value(context, 2, "the constant value");
  const bool needs_source = pad_mode(context.attributes()) != PadMode::kConstant;
  const Dims& input = context.shape(0);
  context.set_shape(0, Dims(input.size()));
  const Axes axes = context.has_input(3) ? normalize_axes(context.ints(3), input.size()) : natural_order(input.size());
  const Dims pads = context.elements(1).value_or(Dims(2 * axes.size()));
  check(pads.size() == 2 * axes.size(), "{} axes need {} pads, not {}", axes.size(), 2 * axes.size(), pads.size());
  Dims shape = input;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[axes.size() + i];
    Dim& size = shape[axes[i]];
    const Dim kept = size + (is_negative(before) ? before : 0) + (is_negative(after) ? after : 0);
    size = size + (before + after);
    check(!is_negative(size), "the pads {} remove more than there is of {}", pads, input);
    const bool lacks_source = (kept == 0 || is_negative(kept)) && differs(size, 0);
    check(!needs_source || !lacks_source, "axis {} of {} has no elements to pad with", axes[i], input);
  }
  context.set_shape(0, std::move(shape));
}

// Where position `index`, which may be outside [0, size), takes its value from.
int64_t padding_source(PadMode mode, int64_t index, int64_t size) {
  if (mode == PadMode::kEdge || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t period = mode == PadMode::kWrap ? size : 2 * (size - 1);
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase;
}

void pad_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const size_t rank = x.shape().size();
  const Axes axes = context.has_input(3) ? normalize_axes(to_ints(context.input(3)), rank) : natural_order(rank);
  const Tensor pads = context.scratch_converted(context.input(1), DataType::kInt64);
  Shape before(rank);
  Shape after(rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads.values<int64_t>()[i];
    after[axes[i]] = pads.values<int64_t>()[axes.size() + i];
  }
  const PadMode mode = pad_mode(context.attributes());
  const void* const filler = context.has_input(2) && context.input(2).size() > 0 ? context.input(2).data() : nullptr;
  remap(context, x, context.output(), filler, [&](size_t axis, int64_t index) {
    const int64_t size = x.shape()[axis];
    const int64_t position = checked_add(index, checked_multiply(before[axis], -1));
    if (mode == PadMode::kConstant) return position >= 0 && position < size ? position : kNoSource;
    // Negative pads crop first, so that the others draw only on what is left.
    const int64_t first = std::max<int64_t>(-before[axis], 0);
    return first + padding_source(mode, position - first, size - first + std::min<int64_t>(after[axis], 0));
  });
}

void center_crop_pad_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  const Attributes& attributes = context.attributes();
  const Axes axes =
      attributes.has("axes") ? normalize_axes(attributes.integers("axes"), shape.size()) : natural_order(shape.size());
  const Dims sizes = context.elements(1).value_or(Dims(axes.size()));
  check(sizes.size() == axes.size() && std::ranges::none_of(sizes, is_negative), "{} is not a shape for {} axes", sizes,
        axes.size());
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  context.set_shape(0, std::move(shape));
}

void center_crop_pad_kernel(KernelContext& context) {
  const Shape& from = context.input(0).shape();
  const Shape& to = context.output().shape();
  remap(context, context.input(0), context.output(), nullptr, [&](size_t axis, int64_t index) {
    const int64_t position = index + (from[axis] - to[axis]) / 2;
    return position >= 0 && position < from[axis] ? position : kNoSource;
  });
}

void depth_to_space_rule(ShapeContext& context) {
  const int64_t block = context.attributes().as<DepthToSpaceAttributes>().block_size;
  const Dims& x = context.shape(0, 4);
  context.set_shape(0,
                    {x[0], divide_evenly(x[1], block * block, "the number of channels"), x[2] * block, x[3] * block});
}

void depth_to_space_kernel(KernelContext& context) {
  const auto [block, mode] = context.attributes().as<DepthToSpaceAttributes>();
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  if (mode == DepthToSpaceAttributes::Mode::kDepthColumnRow) {
    copy_permuted(x, {x.dim(0), block, block, y.dim(1), x.dim(2), x.dim(3)}, {0, 3, 4, 1, 5, 2}, y);
  } else {
    copy_permuted(x, {x.dim(0), y.dim(1), block, block, x.dim(2), x.dim(3)}, {0, 1, 4, 2, 5, 3}, y);
  }
}

void space_to_depth_rule(ShapeContext& context) {
  const int64_t block = context.attributes().as<DepthToSpaceAttributes>().block_size;
  const Dims& x = context.shape(0, 4);
  context.set_shape(0, {x[0], x[1] * (block * block), divide_evenly(x[2], block, "the height"),
                        divide_evenly(x[3], block, "the width")});
}

void space_to_depth_kernel(KernelContext& context) {
  const auto [block, mode] = context.attributes().as<DepthToSpaceAttributes>();
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  const bool blocks_first = mode == DepthToSpaceAttributes::Mode::kDepthColumnRow;
  copy_permuted(x, {x.dim(0), x.dim(1), y.dim(2), block, y.dim(3), block},
                blocks_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}, y);
}

void trilu_rule(ShapeContext& context) {
  require_class(context, 1, kIntegers);
  require_single_value(context, 1, "k");
  context.set_shape(0, shape_of_least_rank(context, 0, 2));
}

void trilu_kernel(KernelContext& context) {
  Tensor& y = context.output();
  store(context.input(0), y);
  const int64_t rows = y.dim(-2);
  const int64_t columns = y.dim(-1);
  const int64_t diagonal = std::clamp(context.has_input(1) ? to_int(context.input(1)) : 0, -rows, columns);
  const bool upper = context.attributes().flag("upper", true);
  const auto size = static_cast<int64_t>(element_size(y.type()));
  auto* row = mutable_raw_elements<std::byte>(y);
  for (int64_t r = 0; r < y.size() / columns; ++r, row += columns * size) {
    std::byte* const border = row + std::clamp<int64_t>(r % rows + diagonal + (upper ? 0 : 1), 0, columns) * size;
    std::fill(upper ? row : border, upper ? border : row + columns * size, std::byte());
  }
}

}  // namespace

void add_layout_ops(Registry& registry) {
  registry.add({.name = "CenterCropPad",
                .inputs = 2,
                .attributes = "axes",
                .shape_rule = center_crop_pad_rule,
                .kernel = center_crop_pad_kernel,
                .shape_inputs = {1}});
  registry.add({.name = "DepthToSpace",
                .attributes = typed<DepthToSpaceAttributes>,
                .shape_rule = depth_to_space_rule,
                .kernel = depth_to_space_kernel,
                .traits = kPerSample});
  registry.add({.name = "Expand",
                .inputs = 2,
                .shape_rule = expand_rule,
                .kernel = expand_kernel,
                .shape_inputs = {1},
                .traits = kMovesElements});
  registry.add({.name = "Pad",
                .inputs = {2, 4},
                .attributes = typed<PadAttributes>,
                .shape_rule = pad_rule,
                .kernel = pad_kernel,
                .shape_inputs = {1, 3},
                .traits = kMovesElements});
  registry.add({.name = "SpaceToDepth",
                .attributes = typed<DepthToSpaceAttributes>,
                .shape_rule = space_to_depth_rule,
                .kernel = space_to_depth_kernel,
                .traits = kPerSample});
  registry.add({.name = "Tile",
                .inputs = 2,
                .shape_rule = tile_rule,
                .kernel = tile_kernel,
                .shape_inputs = {1},
                .traits = kMovesElements});
  registry.add({.name = "Transpose",
                .attributes = typed<TransposeAttributes>,
                .shape_rule = transpose_rule,
                .kernel = transpose_kernel,
                .moved_inputs = {0}});
  registry.add(
      {.name = "Trilu", .inputs = {1, 2}, .attributes = "upper", .shape_rule = trilu_rule, .kernel = trilu_kernel});
}

}  // namespace ferrule
