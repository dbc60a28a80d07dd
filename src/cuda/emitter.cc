#include "cuda/emitter.h"

#include "core/check.h"

namespace ferrule::cuda {
namespace {

struct Merged {
  Merged(const Shape& whole, std::span<const StepsOf> views) {
    const Axes order = memory_order(whole, views.front().strides);
    shape = permuted(whole, order);
    for (const StepsOf& view : views) strides.push_back(permuted(view.strides, order));
    merge_axes(shape, strides);
  }

  Shape shape;
  std::vector<Strides> strides;
};

}  // namespace

bool can_walk(const Shape& shape, std::span<const StepsOf> views) {
  return Merged(shape, views).shape.size() <= kMaxAxes;
}

Walk make_walk(const Shape& shape, std::span<const StepsOf> views) {
  const Merged merged(shape, views);
  if (merged.shape.size() > kMaxAxes) fail(ErrorCode::kInternal, "{} has too many axes for a kernel", shape);
  Walk walk{.rank = static_cast<int>(merged.shape.size()), .count = element_count(shape)};
  std::ranges::reverse_copy(merged.shape, walk.sizes.begin());
  for (size_t i = 0; i < views.size(); ++i) std::ranges::reverse_copy(merged.strides[i], views[i].steps->begin());
  return walk;
}

}  // namespace ferrule::cuda
