#include "ops/window_tiles.h"

#include "core/strided.h"

namespace ferrule {
namespace {

int64_t tap_offset(const Window& window, const Shape& output, const Shape& tap) {
  int64_t offset = 0;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const int64_t position = axis.position(output[i], tap[i]);
    if (!axis.contains(position)) return -1;
    offset = offset * axis.input + position;
  }
  return offset;
}

}  // namespace

void for_each_tile(KernelContext& context, const Window& window, FunctionRef<void(const WindowTile&)> visit) {
  Shape output_shape;
  Shape kernel_shape;
  for (const WindowAxis& axis : window) {
    output_shape.push_back(axis.output);
    kernel_shape.push_back(axis.taps);
  }
  const int64_t positions = element_count(output_shape);
  const int64_t taps = element_count(kernel_shape);
  const std::span<int64_t> offsets =
      context.scratch<int64_t>(checked_multiply(taps, std::min(positions, WindowTile::kMostPositions)));
  Shape output(window.size());
  Shape tap(window.size());
  for (int64_t first = 0; first < positions; first += WindowTile::kMostPositions) {
    context.check_cancelled();
    const int64_t width = std::min(WindowTile::kMostPositions, positions - first);
    for (int64_t i = 0; i < width; ++i, next_index(output, output_shape)) {
      for (int64_t t = 0; t < taps; ++t, next_index(tap, kernel_shape)) {
        offsets[t * width + i] = tap_offset(window, output, tap);
      }
    }
    visit({.first = first, .width = width, .taps = taps, .offsets = offsets.first(taps * width)});
  }
}

}  // namespace ferrule
