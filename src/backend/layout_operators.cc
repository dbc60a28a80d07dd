// Operators that only rearrange elements. Most become views and cost nothing; the others become copies between views.
#include <algorithm>
#include <map>
#include <numeric>

#include "backend/backend.h"
#include "core/convert.h"
#include "ops/fused/packed_rows.h"
#include "ops/slice.h"

namespace ferrule {
namespace {

template <class Typed>
size_t axis_of(const Binder& binder) {
  return static_cast<size_t>(normalize_axis(binder.attributes().as<Typed>().axis, binder.input(0).rank()));
}

bool bind_reshape(Binder& binder) {
  binder.set_output(0, binder.reshaped(binder.input(0), binder.output().shape));
  return true;
}

// A batch without padding need not move.
bool bind_packed_rows(Binder& binder) {
  return binder.input(0).size() == binder.output().size() && bind_reshape(binder);
}

bool bind_expand(Binder& binder) {
  binder.set_output(0, binder.input(0).broadcast(binder.output().shape));
  return true;
}

bool bind_transpose(Binder& binder) {
  const View& x = binder.input(0);
  Axes order = binder.attributes().as<TransposeAttributes>().order;
  for (int64_t& axis : order) axis = normalize_axis(axis, x.rank());
  if (order.empty()) {
    order = natural_order(x.rank());
    std::ranges::reverse(order);
  }
  binder.set_output(0, x.permuted(order));
  return true;
}

bool bind_slice(Binder& binder) {
  View view = binder.input(0);
  const SmallVector<SliceAxis> slice =
      make_slice(view.shape, *binder.value(1), *binder.value(2), binder.value(3), binder.value(4));
  for (size_t axis = 0; axis < slice.size(); ++axis) {
    view = view.sliced(axis, slice[axis].start, slice[axis].count, slice[axis].step);
  }
  binder.set_output(0, view);
  return true;
}

bool bind_split(Binder& binder) {
  const size_t axis = axis_of<SplitAttributes>(binder);
  for (size_t i = 0; i < binder.num_outputs(); ++i) {
    if (!binder.output(i).exists()) return false;
  }
  int64_t start = 0;
  for (size_t i = 0; i < binder.num_outputs(); ++i) {
    const int64_t count = binder.output(i).shape[axis];
    binder.set_output(i, binder.input(0).sliced(axis, std::exchange(start, start + count), count));
  }
  return true;
}

// One known index picks a slice.
bool bind_gather(Binder& binder) {
  const Tensor* const indices = binder.value(1);
  if (indices == nullptr || indices->size() != 1) return false;
  const size_t axis = axis_of<GatherAttributes>(binder);
  const int64_t size = binder.input(0).shape[axis];
  const int64_t index = to_int(*indices);
  if (index < -size || index >= size) return false;
  const View slice = binder.input(0).sliced(axis, index < 0 ? index + size : index, 1);
  binder.set_output(0, binder.reshaped(slice, binder.output().shape));
  return true;
}

// Each layer of a dense block joins the start of what a later one joins.
std::optional<View> already_joined(const Binder& binder, size_t axis) {
  View whole = binder.input(0);
  whole.shape = binder.output().shape;
  int64_t start = 0;
  for (size_t i = 0; i < binder.num_inputs(); ++i) {
    const int64_t count = binder.input(i).shape[axis];
    if (binder.input(i) != whole.sliced(axis, std::exchange(start, start + count), count)) return std::nullopt;
  }
  return whole;
}

// Parts that were made in their places need no copy.
class ConcatKernel final : public Kernel {
 public:
  explicit ConcatKernel(const Node& node) : axis_(node.attributes.as<ConcatAttributes>().axis) {}

  std::optional<int64_t> joining_axis() const override { return axis_; }
  bool takes_fp16() const override { return true; }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    LayoutCosts costs{LayoutCosts::Role::kFollows, SmallVector<int>(shapes.num_inputs), 0, 0};
    std::iota(costs.images.begin(), costs.images.end(), 0);
    return costs;
  }

  bool bind(Binder& binder) const override {
    const size_t axis = axis_of<ConcatAttributes>(binder);
    const View* largest = &binder.input(0);
    DataType type = largest->type;
    for (size_t i = 1; i < binder.num_inputs(); ++i) {
      if (binder.input(i).size() > largest->size()) largest = &binder.input(i);
      if (binder.input(i).type != type) type = binder.output().type;
    }
    const Shape shape = binder.output().shape;
    if (binder.output().address.buffer < 0) {
      if (const std::optional<View> joined = already_joined(binder, axis)) {
        binder.set_output(0, *joined);
        return true;
      }
      const Axes order = order_like(*largest, shape);
      binder.set_output(
          0, type == binder.output().type ? binder.allocate_output_rows(order) : binder.allocate(type, shape, order));
    }
    int64_t start = 0;
    for (size_t i = 0; i < binder.num_inputs(); ++i) {
      const int64_t count = binder.input(i).shape[axis];
      binder.copy(binder.input(i), binder.output().sliced(axis, std::exchange(start, start + count), count));
    }
    return true;
  }

 private:
  int64_t axis_;
};

bool bind_tile(Binder& binder) {
  const View source = binder.input(0).repeated(binder.output().shape, /*each_element=*/false);
  binder.copy(source, binder.reshaped(binder.allocate_output(), source.shape));
  return true;
}

bool bind_depth_to_space(Binder& binder) {
  const View& x = binder.input(0);
  const auto [block, mode] = binder.attributes().as<DepthToSpaceAttributes>();
  const int64_t channels = binder.output().shape[1];
  const bool channels_first = mode == DepthToSpaceAttributes::Mode::kColumnRowDepth;
  const View source = channels_first ? binder.reshaped(x, {x.shape[0], channels, block, block, x.shape[2], x.shape[3]})
                                           .permuted({0, 1, 4, 2, 5, 3})
                                     : binder.reshaped(x, {x.shape[0], block, block, channels, x.shape[2], x.shape[3]})
                                           .permuted({0, 3, 4, 1, 5, 2});
  binder.copy(source, binder.reshaped(binder.allocate_output(0, order_like(x, binder.output().shape)), source.shape));
  return true;
}

bool bind_space_to_depth(Binder& binder) {
  const View& x = binder.input(0);
  const auto [block, mode] = binder.attributes().as<DepthToSpaceAttributes>();
  const Shape shape = binder.output().shape;
  const View source = binder.reshaped(x, {x.shape[0], x.shape[1], shape[2], block, shape[3], block})
                          .permuted(mode == DepthToSpaceAttributes::Mode::kDepthColumnRow ? Axes{0, 3, 5, 1, 2, 4}
                                                                                          : Axes{0, 1, 3, 5, 2, 4});
  binder.copy(source, binder.reshaped(binder.allocate_output(0, order_like(x, shape)), source.shape));
  return true;
}

using PadMode = PadAttributes::Mode;

// What fills `count` positions from `start` on, outside the `size` positions that begin at `before`.
View border_source(const View& padded, PadMode mode, size_t axis, int64_t before, int64_t size, int64_t start,
                   int64_t count) {
  const bool is_leading = start == 0;
  const int64_t edge = is_leading ? before : before + size - 1;
  if (mode == PadMode::kEdge) return padded.sliced(axis, edge, count, 0);
  if (mode == PadMode::kReflect) return padded.sliced(axis, 2 * edge - start, count, -1);
  return padded.sliced(axis, is_leading ? size : before, count);
}

bool bind_pad(Binder& binder) {
  const View& x = binder.input(0);
  const PadMode mode = binder.attributes().as<PadAttributes>().mode;
  const Shape pads = to_ints(*binder.value(1));
  const Axes axes = binder.value(3) ? to_ints(*binder.value(3)) : natural_order(x.rank());
  Shape before(x.rank());
  for (size_t i = 0; i < pads.size(); ++i) {
    const int axis = normalize_axis(axes[i % axes.size()], x.rank());
    const bool needs_repeats = (mode == PadMode::kReflect || mode == PadMode::kWrap) && pads[i] >= x.shape[axis];
    if (pads[i] < 0 || needs_repeats || x.size() == 0) return false;
    if (i < axes.size()) before[axis] = pads[i];
  }
  if (binder.output().shape == x.shape) return bind_reshape(binder);
  const bool has_filler = binder.input(2).exists() && binder.input(2).size() == 1;
  const View filler = has_filler ? binder.reshaped(binder.input(2), {}) : binder.constant(Tensor::zeros(x.type, {}));

  // The filled region starts as the input's place, and grows to its full size one axis at a time.
  const View whole = binder.allocate_output(0, order_like(x, binder.output().shape));
  const auto region = [&](size_t grown_axes) {
    View view = whole;
    for (size_t axis = grown_axes; axis < x.rank(); ++axis) view = view.sliced(axis, before[axis], x.shape[axis]);
    return view;
  };
  binder.copy(x, region(0));
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const View grown = region(axis + 1);
    const int64_t end = before[axis] + x.shape[axis];
    for (const auto& [start, count] : {std::pair{int64_t{0}, before[axis]}, std::pair{end, whole.shape[axis] - end}}) {
      if (count == 0) continue;
      const View border = grown.sliced(axis, start, count);
      binder.copy(mode == PadMode::kConstant
                      ? filler.broadcast(border.shape)
                      : border_source(grown, mode, axis, before[axis], x.shape[axis], start, count),
                  border);
    }
  }
  return true;
}

// One that moves the channels to the end, or from there, makes a plain array out of one layout and not of the other.
class TransposeKernel final : public Kernel {
 public:
  explicit TransposeKernel(const Node& node) : order_(node.attributes.as<TransposeAttributes>().order) {}

  bool bind(Binder& binder) const override { return bind_transpose(binder); }
  bool takes_fp16() const override { return true; }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    // With three axes it does both at once.
    if (order_.size() < 4) return std::nullopt;
    const Axes to_last = channels_last(order_.size());
    if (order_ == to_last) return LayoutCosts::of(LayoutCosts::Role::kTransposes, shapes, {0}, LayoutCosts::kNever, 0);
    if (permuted(order_, to_last) != natural_order(order_.size())) return std::nullopt;
    return LayoutCosts::of(LayoutCosts::Role::kTransposes, shapes, {0}, 0, LayoutCosts::kNever);
  }

 private:
  Axes order_;
};

class LayoutKernel final : public Kernel {
 public:
  struct Definition {
    bool (*bind)(Binder&);
    bool makes_views;  // And so need not know how elements are stored.
    bool keeps_layout = false;
  };

  explicit LayoutKernel(Definition definition) : definition_(definition) {}

  bool bind(Binder& binder) const override { return definition_.bind(binder); }
  bool takes_fp16() const override { return definition_.makes_views; }
  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return definition_.keeps_layout ? std::optional(follows_first_input(shapes)) : std::nullopt;
  }

 private:
  Definition definition_;
};

}  // namespace

std::unique_ptr<Kernel> lower_layout_operator(const Node& node) {
  static const auto& kDefinitions =
      *new std::map<std::string_view, LayoutKernel::Definition>{{"DepthToSpace", {bind_depth_to_space, false, true}},
                                                                {"Expand", {bind_expand, true}},
                                                                {"Flatten", {bind_reshape, true}},
                                                                {"Gather", {bind_gather, false}},
                                                                {"Pad", {bind_pad, false, true}},
                                                                {"Reshape", {bind_reshape, true}},
                                                                {"Slice", {bind_slice, true, true}},
                                                                {"SpaceToDepth", {bind_space_to_depth, false, true}},
                                                                {"Split", {bind_split, true, true}},
                                                                {"Squeeze", {bind_reshape, true}},
                                                                {"Tile", {bind_tile, false}},
                                                                {"Unsqueeze", {bind_reshape, true}}};
  if (node.is("Transpose")) return std::make_unique<TransposeKernel>(node);
  if (node.is("Concat")) return std::make_unique<ConcatKernel>(node);
  if (packs_or_unpacks_rows(node)) return make_kernel(bind_packed_rows);
  const auto found = kDefinitions.find(node.op_type);
  return node.domain.empty() && found != kDefinitions.end() ? std::make_unique<LayoutKernel>(found->second) : nullptr;
}

}  // namespace ferrule
