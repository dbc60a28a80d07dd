// MaxPool, AveragePool and MaxPool's gradient. They are bound by memory, and our kernel takes any padding, dilation and
// batch, which cuDNN's does not.
#include "cuda/image_window.h"
#include "ops/fused/gradients.h"

namespace ferrule::cuda {
namespace {

using Mode = Pool::Mode;

PoolWindow pool_window(const View& image, const ImageWindow& window) {
  return {image.shape[0], image.shape[1], window.axis(0), window.axis(1)};
}

// With int64, the result is the pixel of each maximum.
View emit_pool(Binder& binder, Mode mode, const ImageWindow& window, const View& x, DataType type) {
  View y = allocate_image(binder, type, window.output_shape(x.shape[0], x.shape[1]));
  Emitter<Pool> kernel;
  static_cast<PoolWindow&>(*kernel) = pool_window(x, window);
  kernel->mode = mode;
  kernel.reads_by_axis(kernel->x, as_image(x));
  kernel.writes(type == DataType::kInt64 ? kernel->winners : kernel->result, y);
  kernel.emit(binder, "pool");
  return y;
}

}  // namespace

std::unique_ptr<Kernel> lower_pool(const Lowering& lowering) {
  const Node& node = lowering.node;
  if (!has_image_rank(node.input(0)) || node.output(1)) return nullptr;
  const Mode mode = node.is("MaxPool")                                           ? Mode::kMax
                    : node.attributes.as<AveragePoolAttributes>().counts_padding ? Mode::kAverageWithPadding
                                                                                 : Mode::kAverage;
  return make_kernel([mode](Binder& binder) {
    const View& x = binder.input(0);
    if (x.size() == 0) return false;
    const ImageWindow window(
        make_window(binder.attributes(), x.shape, binder.attributes().as<WindowAttributes>().kernel_shape));
    const DataType type = mode == Mode::kMax && x.type != DataType::kFloat32 ? x.type : binder.output().type;
    binder.set_output(0, binder.reshaped(emit_pool(binder, mode, window, x, type), binder.output().shape));
    return true;
  });
}

std::unique_ptr<Kernel> lower_max_pool_gradient(const Lowering& lowering) {
  if (!has_image_rank(lowering.node.input(0))) return nullptr;
  return make_kernel([](Binder& binder) {
    const View& x = binder.input(0);
    if (binder.input(1).size() == 0) return false;
    const ImageWindow window(gradient_window(binder.attributes(), x.shape, binder.input(1).shape));
    Emitter<MaxPoolGradient> kernel;
    static_cast<PoolWindow&>(*kernel) = pool_window(x, window);
    kernel.reads(kernel->winners, emit_pool(binder, Mode::kMax, window, x, DataType::kInt64));
    kernel.reads(kernel->gradient, dense_image(binder, binder.input(1)));
    kernel.writes(kernel->result, binder.allocate_output(0, channels_last(x.rank())));
    kernel.emit(binder, "pool gradient");
    return true;
  });
}

}  // namespace ferrule::cuda
