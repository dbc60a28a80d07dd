#include <algorithm>
#include <vector>

#include "cpu/conv/lower_window.h"
#include "cpu/lowering.h"
#include "cpu/reduce/pooling.h"

namespace ferrule::cpu {
namespace {

// The maximum of a large window is the maximum of those of its rows, which takes far fewer steps.
std::vector<Window> pooling_passes(const Window& window, Pooling::Kind kind) {
  const auto is_dense = [](const WindowAxis& axis) { return axis.stride == 1; };
  if (kind != Pooling::Kind::kMax || window.size() != 2 || !std::ranges::all_of(window, is_dense) ||
      window[0].taps * window[1].taps <= 2 * (window[0].taps + window[1].taps))
    return {window};
  return {Window{{.input = window[0].input, .output = window[0].input}, window[1]},
          Window{window[0], {.input = window[1].output, .output = window[1].output}}};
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
  const auto passes_over = [&node, kind](const Shape& image) {
    return pooling_passes(make_window(node.attributes, image, node.attributes.as<WindowAttributes>().kernel_shape),
                          kind);
  };
  const auto bind = [=, &simd = lowering.simd](Binder& binder) {
    const bool is_planar = binder.layout() == ChannelLayout::kChannelsFirst;
    const size_t rank = binder.input(0).rank();
    const Axes order = is_planar ? natural_order(rank) : channels_last(rank);
    View image = binder.dense_along(binder.input(0), order.back());
    for (const auto passes = passes_over(image.shape); const Window& pass : passes) {
      const View output = &pass == &passes.back() ? binder.allocate_output_rows(order)
                                                  : binder.allocate(image.type, pooled_shape(image.shape, pass), order);
      const auto emit = [&](std::string_view name, const auto& pooling) {
        binder.emit(
            {.kernel = name, .reads = {image}, .writes = {output}, .scratch_bytes = pooling.scratch_bytes()},
            [&simd, pooling, from = image.address, to = output.address, stride = output.row_stride(order)](
                const Frame& frame) { pooling.run(cores_of(simd, frame), frame.at(from), {frame.at(to), stride}); });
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
    double in_planes = 0;
    double in_pixels = 0;
    for (const Window& pass : passes_over(image)) {
      in_planes += PlanarPooling(image_window(pass, image), 0, image[1], kind).cycles(simd);
      in_pixels += Pooling(image_window(pass, image), image[1], kind).cycles(simd);
    }
    return LayoutCosts::of(LayoutCosts::Role::kChooses, shapes, {0}, in_planes, in_pixels);
  });
}

}  // namespace ferrule::cpu
