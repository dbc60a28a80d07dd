#include "cpu/lowering.h"
#include "ops/fused/training_steps.h"

namespace ferrule::cpu {

std::unique_ptr<Kernel> lower_normalization_gradient(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    const auto settings = binder.attributes().as<NormalizationGradientAttributes>();
    const View x = binder.dense_along(binder.input(0), 1);
    const View given = binder.dense_along(binder.input(1), 1);
    const View scale = binder.contiguous(binder.input(2));
    const int64_t cols = x.shape[1];
    const View of_x = binder.allocate_result(0, x.type, x.shape, {0, 1});
    const View of_scale = binder.allocate_result(1, x.type, {kNormalizationParts, cols}, {0, 1});
    binder.emit({.kernel = "normalization gradient", .reads = {x, given, scale}, .writes = {of_x, of_scale}},
                [=, &simd](const Frame& frame) {
                  frame.environment.threads.for_each(kNormalizationParts, [&](int64_t part, int) {
                    float* const sums = frame.at(of_scale.address) + part * cols;
                    std::fill_n(sums, cols, 0.0F);
                    const Range rows = part_of(x.shape[0], kNormalizationParts, part);
                    for (int64_t row = rows.begin; row < rows.end; ++row) {
                      const auto row_of = [&](const View& view) {
                        return frame.at(view.address) + row * view.strides[0];
                      };
                      simd.normalize_gradient(row_of(x), row_of(given), cols, settings.is_centered, settings.epsilon,
                                              frame.at(scale.address), row_of(of_x), sums);
                    }
                  });
                });
    return true;
  });
}

}  // namespace ferrule::cpu
