// Writes new positions into a cache. If the result is bound to the cache's own memory, nothing else is moved.
#include "core/check.h"
#include "cpu/lowering.h"
#include "cpu/movement/copy.h"

namespace ferrule::cpu {

std::unique_ptr<Kernel> lower_tensor_scatter(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (node.attributes.as<TensorScatterAttributes>().mode != TensorScatterAttributes::Mode::kLinear || !node.input(2) ||
      node.input(2)->info.type != DataType::kInt64)
    return nullptr;
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    if (binder.input(1).size() == 0) return false;
    const View& cache = binder.input(0);
    const View update = binder.input(1);
    const View starts = binder.contiguous(binder.input(2));
    const View result = binder.allocate_output();
    const int axis = normalize_axis(binder.attributes().as<TensorScatterAttributes>().axis, cache.rank());
    const auto size = static_cast<int64_t>(element_size(cache.type));
    const Copy keep(cache.shape, size, cache.strides, result.strides);
    const Copy write(update.sliced(0, 0, 1).shape, size, update.strides, result.strides);
    const bool may_be_in_place = cache.is_contiguous();
    binder.emit(
        {.kernel = "scatter", .reads = {cache, update, starts}, .writes = {result}}, [=, &simd](const Frame& frame) {
          const Cores cores = cores_of(simd, frame);
          const std::span<const int64_t> positions(frame.at<int64_t>(starts.address), cache.shape[0]);
          for (const int64_t start : positions) {
            check(start >= 0 && start <= cache.shape[axis] - update.shape[axis],
                  "cannot write {} positions at {} in a cache of {}", update.shape[axis], start, cache.shape[axis]);
          }
          auto* const target = frame.at<std::byte>(result.address);
          if (!may_be_in_place || target != frame.at<std::byte>(cache.address))
            keep.run(cores, frame.at<std::byte>(cache.address), target);
          for (int64_t item = 0; item < cache.shape[0]; ++item) {
            write.run(cores, frame.at<std::byte>(update.address) + item * update.strides[0] * size,
                      target + (item * result.strides[0] + positions[item] * result.strides[axis]) * size);
          }
        });
    return true;
  });
}

}  // namespace ferrule::cpu
