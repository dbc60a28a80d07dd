// MaxPool, AveragePool and MaxPool's gradient, on cuDNN.
#include "cuda/image_window.h"
#include "ops/fused/gradients.h"

namespace ferrule::cuda {
namespace {

using Mode = Pooling::Mode;

bool suits_cudnn(const Node& node) {
  return has_image_rank(node.input(0)) && !node.attributes.as<WindowAttributes>().is_dilated();
}

Pooling::Form form_of(Mode mode, const ImageWindow& window, const View& x, const View& y) {
  return {mode,
          sizes_of(x),
          sizes_of(y),
          window.of_axes(&WindowAxis::taps),
          window.padding(),
          window.of_axes(&WindowAxis::stride)};
}

// `x` is the padded image.
View emit_pooling(Binder& binder, Mode mode, const ImageWindow& window, const View& x) {
  View y = allocate_image(binder, DataType::kFloat32, window.output_shape(x.shape[0], x.shape[1]));
  Emitter<Pooling> call;
  call->form = form_of(mode, window, x, y);
  call.reads(call->x, x);
  call.writes(call->y, y);
  call.emit(binder, "pool");
  return y;
}

// cuDNN has divided by the whole window. For each position of an axis, this turns that into the taps that count.
Tensor corrections(const WindowAxis& axis, bool counts_padding) {
  const int64_t begin = counts_padding ? -axis.pad_begin : 0;
  const int64_t end = counts_padding ? axis.input + axis.pad_end : axis.input;
  Tensor factors = Tensor::empty(DataType::kFloat32, {axis.output});
  for (int64_t i = 0; i < axis.output; ++i) {
    const int64_t taps = std::min(axis.position(i, axis.taps), end) - std::max(axis.position(i, 0), begin);
    factors.mutable_values<float>()[i] = taps > 0 ? static_cast<float>(axis.taps) / static_cast<float>(taps) : 0;
  }
  return factors;
}

View emit_average(Binder& binder, const ImageWindow& window, const View& x) {
  View y = emit_pooling(binder, Mode::kAverageWithPadding, window, window.pad(binder, x, 0));
  for (size_t i = 0; i < 2; ++i) {
    const Tensor factors = corrections(window.axis(i), binder.attributes().as<AveragePoolAttributes>().counts_padding);
    if (std::ranges::count(factors.values<float>(), 1.0F) == factors.size()) continue;
    const Shape along = i == 0 ? Shape{factors.size(), 1} : factors.shape();
    y = emit_binary(binder, Opcode::kMul, y, binder.constant(factors.reshaped(along)), y.shape);
  }
  return y;
}

}  // namespace

std::unique_ptr<Kernel> lower_pool(const Lowering& lowering) {
  if (!suits_cudnn(lowering.group.first()) || lowering.group.first().output(1)) return nullptr;
  return make_kernel([is_max = lowering.group.first().is("MaxPool")](Binder& binder) {
    const View& x = binder.input(0);
    if (x.size() == 0) return false;
    const ImageWindow window(
        make_window(binder.attributes(), x.shape, binder.attributes().as<WindowAttributes>().kernel_shape));
    const View y = is_max ? emit_pooling(binder, Mode::kMax, window, window.pad(binder, x, -kFloatInfinity))
                          : emit_average(binder, window, x);
    binder.set_output(0, binder.reshaped(y, binder.output().shape));
    return true;
  });
}

std::unique_ptr<Kernel> lower_max_pool_gradient(const Lowering& lowering) {
  if (!suits_cudnn(lowering.group.first())) return nullptr;
  return make_kernel([](Binder& binder) {
    if (binder.input(1).size() == 0) return false;
    const ImageWindow window(gradient_window(binder.attributes(), binder.input(0).shape, binder.input(1).shape));
    const View x = window.pad(binder, binder.input(0), -kFloatInfinity);
    const View y = emit_pooling(binder, Mode::kMax, window, x);
    const View dx = allocate_image(binder, DataType::kFloat32, x.shape);
    Emitter<Pooling> call;
    call->form = form_of(Mode::kMax, window, x, y);
    call.reads(call->x, x);
    call.reads(call->y, y);
    call.reads(call->dy, dense_image(binder, binder.input(1)));
    call.writes(call->dx, dx);
    call.emit(binder, "pool gradient");
    binder.set_output(0, binder.reshaped(window.crop(binder, dx), binder.output().shape));
    return true;
  });
}

}  // namespace ferrule::cuda
