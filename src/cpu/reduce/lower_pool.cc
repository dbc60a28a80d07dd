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
  return make_kernel([&simd = lowering.simd, kind](Binder& binder) {
    const View image = binder.dense_along(binder.input(0), 1);
    const View output = binder.allocate_output_rows(channels_last(image.rank()));
    const int64_t stride = output.row_stride(channels_last(image.rank()));
    const Window window =
        make_window(binder.attributes(), image.shape, binder.attributes().as<WindowAttributes>().kernel_shape);
    const int64_t channels = image.shape[1];
    const Pooling pooling(image_window(window, image), channels, kind);
    binder.emit({.kernel = "pool", .reads = {image}, .writes = {output}, .scratch_bytes = pooling.scratch_bytes()},
                [=, &simd, from = image.address, to = output.address](const Frame& frame) {
                  pooling.run(cores_of(simd, frame), frame.at(from), {frame.at(to), stride});
                });
    return true;
  });
}

}  // namespace ferrule::cpu
