#include <algorithm>
#include <vector>

#include "cpu/conv/lower_window.h"
#include "cpu/lowering.h"
#include "cpu/reduce/pooling.h"

namespace ferrule::cpu {
namespace {

// The fast kernels spend time and memory on every tap, and the reference only on those that reach the input.
bool is_mostly_padding(const Window& window) {
  constexpr int64_t kUsualTaps = 32;
  return std::ranges::any_of(window, [](const WindowAxis& axis) { return axis.taps > 2 * axis.input + kUsualTaps; });
}

// The maximum of a large window is the maximum of those of its rows, which takes far fewer steps.
std::vector<Window> pooling_passes(const Window& window, Pooling::Kind kind) {
  const auto is_dense = [](const WindowAxis& axis) { return axis.stride == 1; };
  if (kind != Pooling::Kind::kMax || window.size() != 2 || !std::ranges::all_of(window, is_dense) ||
      window[0].taps * window[1].taps <= 2 * (window[0].taps + window[1].taps))
    return {window};
  return {Window{{.input = window[0].input, .output = window[0].input}, window[1]},
          Window{window[0], {.input = window[1].output, .output = window[1].output}}};
}

// Whole rows of a plane can be pooled like the channels of a pixel. With strides, that leaves far fewer to be staged.
bool pools_rows_first(const Window& window, Pooling::Kind kind) {
  const auto shrinks = [](const WindowAxis& axis) { return axis.stride > 1 && axis.taps > 1; };
  return kind == Pooling::Kind::kMax && window.back().input >= kMaxLanes &&
         std::any_of(window.begin(), window.end() - 1, shrinks);
}

// The window over all axes but the last, and the one that is left.
std::pair<Window, Window> rows_and_columns(const Window& window) {
  Window columns = window;
  for (WindowAxis& axis : std::span(columns).first(window.size() - 1))
    axis = {.input = axis.output, .output = axis.output};
  return {Window(window.begin(), window.end() - 1), columns};
}

Pooling pooling_of_rows(const Window& rows, const Shape& image) {
  Shape planes = std::span(image).subspan(1);
  planes[0] *= image[0];
  const View lines{.shape = planes, .strides = row_major_strides(planes)};
  Axes order = natural_order(planes.size());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return {image_window(rows, lines.permuted(order)), image.back(), Pooling::Kind::kMax};
}

template <class AnyPooling>
void emit_pooling(Binder& binder, const SimdKernels& simd, std::string_view name, const AnyPooling& pooling,
                  const View& image, const View& output, const Axes& order) {
  binder.emit({.kernel = name, .reads = {image}, .writes = {output}, .scratch_bytes = pooling.scratch_bytes()},
              [&simd, pooling, from = image.address, to = output.address, stride = output.row_stride(order)](
                  const Frame& frame) { pooling.run(cores_of(simd, frame), frame.at(from), {frame.at(to), stride}); });
}

Shape pooled_shape(Shape image, const Window& window) {
  for (size_t axis = 0; axis < window.size(); ++axis) image[2 + axis] = window[axis].output;
  return image;
}

}  // namespace

std::unique_ptr<Kernel> lower_pool(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (node.output(1) || node.attributes.as<WindowAttributes>().kernel_shape.size() > kMostImageAxes) return nullptr;
  Pooling::Kind kind = Pooling::Kind::kMax;
  if (node.is("AveragePool")) {
    kind = node.attributes.as<AveragePoolAttributes>().counts_padding ? Pooling::Kind::kAverageCountingPadding
                                                                      : Pooling::Kind::kAverage;
  }
  const auto window_over = [&node](const Shape& image) {
    return make_window(node.attributes, image, node.attributes.as<WindowAttributes>().kernel_shape);
  };
  const auto bind = [=, &simd = lowering.simd](Binder& binder) {
    if (is_mostly_padding(window_over(binder.input(0).shape))) return false;
    const bool is_planar = binder.layout() == ChannelLayout::kChannelsFirst;
    const size_t rank = binder.input(0).rank();
    const Axes order = is_planar ? natural_order(rank) : channels_last(rank);
    View image = binder.dense_along(binder.input(0), order.back());
    Window whole = window_over(image.shape);
    if (is_planar && pools_rows_first(whole, kind)) {
      const auto [rows, columns] = rows_and_columns(whole);
      const View pooled = binder.allocate(image.type, pooled_shape(image.shape, rows), order);
      emit_pooling(binder, simd, "pool", pooling_of_rows(rows, image.shape), binder.contiguous(image), pooled, order);
      image = pooled;
      whole = columns;
    }
    for (const auto passes = pooling_passes(whole, kind); const Window& pass : passes) {
      const View output = &pass == &passes.back() ? binder.allocate_output_rows(order)
                                                  : binder.allocate(image.type, pooled_shape(image.shape, pass), order);
      const auto emit = [&](std::string_view name, const auto& pooling) {
        emit_pooling(binder, simd, name, pooling, image, output, order);
      };
      const ImageWindow window = image_window(pass, image);
      is_planar ? emit("planar pool", PlanarPooling(window, image.strides[1], image.shape[1], kind))
                : emit("pool", Pooling(window, image.shape[1], kind));
      image = output;
    }
    return true;
  };
  return make_kernel(bind, [=, &simd = lowering.simd](const NodeShapes& shapes) {
    const Shape& image = shapes.input(0);
    if (is_mostly_padding(window_over(image))) return LayoutCosts::of(LayoutCosts::Role::kChooses, shapes, {0}, 0, 0);
    double in_planes = 0;
    double in_pixels = 0;
    for (const Window& pass : pooling_passes(window_over(image), kind)) {
      in_planes += PlanarPooling(image_window(pass, image), 0, image[1], kind).cycles(simd);
      in_pixels += Pooling(image_window(pass, image), image[1], kind).cycles(simd);
    }
    if (pools_rows_first(window_over(image), kind)) {
      const auto [rows, columns] = rows_and_columns(window_over(image));
      in_planes = pooling_of_rows(rows, image).cycles(simd) +
                  PlanarPooling(image_window(columns, image), 0, image[1], kind).cycles(simd);
    }
    return LayoutCosts::of(LayoutCosts::Role::kChooses, shapes, {0}, in_planes, in_pixels);
  });
}

}  // namespace ferrule::cpu
