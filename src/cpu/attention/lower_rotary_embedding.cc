#include <algorithm>

#include "cpu/lowering.h"
#include "ops/kernel_tools.h"

namespace ferrule::cpu {
namespace {

bool bind_rotary_embedding(Binder& binder, const SimdKernels& simd) {
  // Both are seen as [batch, tokens, heads, features], and the result lies in that order.
  const Shape shape = binder.input(0).shape;
  const bool has_heads = shape.size() == 4;
  const int64_t heads = has_heads ? shape[1] : binder.attributes().as<RotaryEmbeddingAttributes>().heads;
  const auto by_token = [&](const View& view) {
    return has_heads ? view.permuted({0, 2, 1, 3})
                     : binder.reshaped(view, {shape[0], shape[1], heads, shape[2] / heads});
  };
  const View x = binder.dense_along(by_token(binder.input(0)), 3);
  const View y = binder.allocate_output(0, has_heads ? Axes{0, 2, 1, 3} : Axes{0, 1, 2});
  const View cosines = binder.contiguous(binder.input(1));
  const View sines = binder.contiguous(binder.input(2));
  const View positions = binder.contiguous(binder.input(3));
  const int64_t pairs = cosines.shape.back();
  const int64_t rows = size_between(cosines.shape, 0, cosines.rank() - 1);
  const int64_t features = x.shape[3];
  const int64_t position_count = positions.exists() ? positions.size() : 0;
  binder.emit(
      {.kernel = "rotate", .reads = {x, cosines, sines, positions}, .writes = {y}}, [=, &simd](const Frame& frame) {
        const auto rotate_tokens = [&](int64_t begin, int64_t end, int) {
          for (int64_t token = begin; token < end; ++token) {
            const int64_t row =
                position_count == 0
                    ? token % rows
                    : normalize_index(frame.at<int64_t>(positions.address)[token % position_count], rows);
            const float* source =
                frame.at(x.address) + token / x.shape[1] * x.strides[0] + token % x.shape[1] * x.strides[1];
            float* target = frame.at(y.address) + token * heads * features;
            for (int64_t head = 0; head < heads; ++head, source += x.strides[2], target += features) {
              simd.rotate_halves(source, pairs, frame.at(cosines.address) + row * pairs,
                                 frame.at(sines.address) + row * pairs, target);
              std::copy(source + 2 * pairs, source + features, target + 2 * pairs);
            }
          }
        };
        frame.environment.threads.for_ranges(x.shape[0] * x.shape[1], grain_for(heads * features), rotate_tokens);
      });
  return true;
}

}  // namespace

std::unique_ptr<Kernel> lower_rotary_embedding(const Lowering& lowering) {
  if (lowering.group.first().attributes.as<RotaryEmbeddingAttributes>().is_interleaved) return nullptr;
  return make_kernel([&simd = lowering.simd](Binder& binder) { return bind_rotary_embedding(binder, simd); });
}

}  // namespace ferrule::cpu
