#include "cpu/conv/lower_window.h"
#include "cpu/lowering.h"
#include "cpu/reduce/pooling.h"

namespace ferrule::cpu {

std::unique_ptr<Kernel> lower_pool(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (node.output(1) || node.attributes.as<WindowAttributes>().kernel_shape.size() > kMostImageAxes) return nullptr;
  Pooling::Kind kind = Pooling::Kind::kMax;
  if (node.is("AveragePool")) {
    kind = node.attributes.as<AveragePoolAttributes>().counts_padding ? Pooling::Kind::kAverageCountingPadding
                                                                      : Pooling::Kind::kAverage;
  }
  const auto window_over = [&node](const auto& image, const Shape& shape) {
    return image_window(make_window(node.attributes, shape, node.attributes.as<WindowAttributes>().kernel_shape),
                        image);
  };
  const auto bind = [=, &simd = lowering.simd](Binder& binder) {
    const bool is_planar = binder.layout() == ChannelLayout::kChannelsFirst;
    const size_t rank = binder.input(0).rank();
    const Axes order = is_planar ? natural_order(rank) : channels_last(rank);
    const View image = binder.dense_along(binder.input(0), order.back());
    const View output = binder.allocate_output_rows(order);
    const auto emit = [&](std::string_view name, const auto& pooling) {
      binder.emit(
          {.kernel = name, .reads = {image}, .writes = {output}, .scratch_bytes = pooling.scratch_bytes()},
          [&simd, pooling, from = image.address, to = output.address, stride = output.row_stride(order)](
              const Frame& frame) { pooling.run(cores_of(simd, frame), frame.at(from), {frame.at(to), stride}); });
    };
    const ImageWindow window = window_over(image, image.shape);
    is_planar ? emit("planar pool", PlanarPooling(window, image.strides[1], image.shape[1], kind))
              : emit("pool", Pooling(window, image.shape[1], kind));
    return true;
  };
  return make_kernel(bind, [=, &simd = lowering.simd](const NodeShapes& shapes) {
    const Shape& image = shapes.input(0);
    const ImageWindow window = window_over(image, image);
    return LayoutCosts::of(LayoutCosts::Role::kChooses, shapes, {0},
                           PlanarPooling(window, 0, image[1], kind).cycles(simd),
                           Pooling(window, image[1], kind).cycles(simd));
  });
}

}  // namespace ferrule::cpu
