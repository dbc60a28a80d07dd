#include "cpu/conv/window_gradients.h"

#include "cpu/conv/lower_window.h"
#include "cpu/conv/winograd_gradient.h"
#include "cpu/reduce/lower_reduction.h"
#include "ops/fused/gradients.h"

namespace ferrule::cpu {
namespace {

bool has_fast_kernel(const Binder& binder) {
  return binder.input(0).rank() <= 2 + kMostImageAxes && binder.input(0).size() > 0 && binder.input(1).size() > 0;
}

View with_channels_last(Binder& binder, size_t input) {
  return binder.in_order(binder.input(input), channels_last(binder.input(input).rank()));
}

ImageWindow window_over(const Binder& binder, const View& image) {
  return image_window(gradient_window(binder.attributes(), image.shape, binder.input(1).shape), image);
}

}  // namespace

std::unique_ptr<Kernel> lower_conv_weight_gradient(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    if (!has_fast_kernel(binder)) return false;
    const View image = with_channels_last(binder, 0);
    const View gradient = with_channels_last(binder, 1);
    const int64_t groups = binder.attributes().as<ConvAttributes>().groups;
    const Shape shape = binder.output().shape;
    const auto emit = [&](const auto& kernel, const Axes& order) {
      View sums = binder.allocate(DataType::kFloat32, {kernel.parts(), element_count(shape)}, {0, 1});
      binder.emit({.kernel = "weight gradient",
                   .reads = {image, gradient},
                   .writes = {sums},
                   .scratch_bytes = kernel.scratch_bytes(),
                   .flops = kernel.flops()},
                  [=, &simd, to = sums.address](const Frame& frame) {
                    kernel.run(cores_of(simd, frame), frame.at(image.address), {frame.at(gradient.address), shape[0]},
                               frame.at(to));
                  });
      if (kernel.parts() > 1) sums = emit_reduction(binder, simd, sums, {true, false}, Reduction::kSum, 1);
      binder.set_output(0, {sums.address, sums.type, shape, strides_in_order(shape, order)});
    };
    const ImageWindow window = window_over(binder, image);
    if (groups == shape[0] && shape[1] == 1) {
      emit(DepthwiseWeightGradient(window, groups), order_with_last(shape.size(), 0));
    } else if (groups == 1 && WinogradWeightGradient::suits(window, shape[1], shape[0])) {
      emit(WinogradWeightGradient(simd, window, shape[1], shape[0]), channels_last(shape.size()));
    } else {
      emit(WeightGradient(simd, window, groups, shape[1], shape[0] / groups), channels_last(shape.size()));
    }
    return true;
  });
}

std::unique_ptr<Kernel> lower_max_pool_gradient(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    if (!has_fast_kernel(binder)) return false;
    const View image = with_channels_last(binder, 0);
    const View gradient = with_channels_last(binder, 1);
    const View result = binder.allocate_output(0, channels_last(image.rank()));
    const MaxPoolGradient kernel(window_over(binder, image), image.shape[1]);
    binder.emit({.kernel = "pool gradient",
                 .reads = {image, gradient},
                 .writes = {result},
                 .scratch_bytes = kernel.scratch_bytes()},
                [=, &simd](const Frame& frame) {
                  kernel.run(cores_of(simd, frame), frame.at(image.address),
                             {frame.at(gradient.address), image.shape[1]}, frame.at(result.address));
                });
    return true;
  });
}

}  // namespace ferrule::cpu
