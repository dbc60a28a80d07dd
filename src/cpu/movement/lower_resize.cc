// Resize, one axis at a time.
#include "ops/resize.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "cpu/lowering.h"

namespace ferrule::cpu {
namespace {

// Output `i` of an axis is the sum of `weights[k] * input[sources[k]]` for `k` from `starts[i]` up to `starts[i + 1]`.
struct Taps {
  std::vector<int64_t> starts{0};
  std::vector<int64_t> sources;
  std::vector<float> weights;

  int64_t outputs() const { return std::ssize(starts) - 1; }

  // Whether each of `inputs` is only repeated, the same number of times.
  bool repeats(int64_t inputs) const {
    if (std::ssize(sources) != outputs() || outputs() % inputs != 0) return false;
    return std::ranges::all_of(std::views::iota(int64_t{0}, outputs()),
                               [&](int64_t i) { return sources[i] == i / (outputs() / inputs) && weights[i] == 1; });
  }
};

std::optional<Taps> taps_of(const ResizeGeometry& geometry, size_t axis) {
  Taps taps;
  std::vector<int64_t> sources(geometry.taps(axis));
  std::vector<double> weights(sources.size());
  for (int64_t index = 0; index < geometry.axes[axis].output; ++index) {
    if (!geometry.sample(axis, index, sources, weights)) return std::nullopt;
    for (size_t k = 0; k < sources.size(); ++k) {
      if (weights[k] == 0) continue;
      taps.sources.push_back(sources[k]);
      taps.weights.push_back(static_cast<float>(weights[k]));
    }
    if (std::ssize(taps.sources) == taps.starts.back()) return std::nullopt;
    taps.starts.push_back(std::ssize(taps.sources));
  }
  return taps;
}

// Enlarging by whole numbers is one copy from a view that repeats its elements.
View emit_repeats(Binder& binder, const View& x, const Shape& shape, const Axes& order) {
  const View source = x.repeated(shape, /*each_element=*/true);
  View y = binder.allocate(x.type, shape, order);
  binder.copy(source, binder.reshaped(y, source.shape));
  return y;
}

// For pixels of a few floats, which would not fill a vector. `y` is the first of the outputs.
template <int kInner>
void resample_short(const Taps& taps, Range outputs, const float* x, float* y) {
  const int64_t* const starts = taps.starts.data();
  const int64_t* const sources = taps.sources.data();
  const float* const weights = taps.weights.data();
  const auto resample_with = [&](auto count_of) {
    for (int64_t i = outputs.begin, first = starts[i]; i < outputs.end; first += count_of(i++), y += kInner) {
      std::array<float, kInner> sums;
      for (int c = 0; c < kInner; ++c) sums[c] = weights[first] * x[sources[first] * kInner + c];
      for (int64_t k = first + 1; k < first + count_of(i); ++k) {
#pragma GCC unroll 4
        for (int c = 0; c < kInner; ++c) sums[c] += weights[k] * x[sources[k] * kInner + c];
      }
      std::memcpy(y, sums.data(), sizeof(sums));
    }
  };
  if (std::ssize(taps.sources) == taps.outputs()) return resample_with([](int64_t) { return 1; });
  resample_with([&](int64_t i) { return starts[i + 1] - starts[i]; });
}

void resample(const SimdKernels& simd, const Taps& taps, Range outputs, const float* x, int64_t inner, float* y,
              const float** rows) {
  static constexpr std::array kShort{resample_short<1>, resample_short<2>, resample_short<3>, resample_short<4>};
  if (inner <= std::ssize(kShort)) return kShort[inner - 1](taps, outputs, x, y);
  for (int64_t index = outputs.begin; index < outputs.end; ++index, y += inner) {
    const int64_t first = taps.starts[index];
    const int64_t count = taps.starts[index + 1] - first;
    for (int64_t k = 0; k < count; ++k) rows[k] = x + taps.sources[first + k] * inner;
    simd.blend(rows, &taps.weights[first], count, inner, y);
  }
}

View emit_axis(Binder& binder, const SimdKernels& simd, const View& x, size_t axis, const Axes& order, Taps taps,
               int64_t most_taps) {
  Shape shape = x.shape;
  shape[axis] = taps.outputs();
  View y = binder.allocate(x.type, shape, order);
  binder.emit({.kernel = "resize",
               .reads = {x},
               .writes = {y},
               .scratch_bytes = static_cast<size_t>(most_taps) * sizeof(float*)},
              [&simd, taps = std::move(taps), inputs = x.shape[axis], inner = y.strides[axis], size = y.size(),
               from = x.address, to = y.address](const Frame& frame) {
                const Cores cores = cores_of(simd, frame);
                cores.threads.for_ranges(
                    size / inner, grain_for(inner + 4), [&](int64_t begin, int64_t end, int worker) {
                      for (int64_t row = begin; row < end;) {
                        const int64_t first = row % taps.outputs();
                        const Range outputs{first, std::min(taps.outputs(), first + end - row)};
                        resample(simd, taps, outputs, frame.at(from) + row / taps.outputs() * inputs * inner, inner,
                                 frame.at(to) + row * inner, cores.scratch<const float*>(worker));
                        row += outputs.size();
                      }
                    });
              });
  return y;
}

// In planes, the last axis is resampled an element at a time. With the channels last, each pixel is a call.
LayoutCosts resize_layout_costs(const NodeShapes& shapes) {
  const auto elements = static_cast<double>(element_count(shapes.output));
  const double pixels = elements / static_cast<double>(shapes.output[1]);
  return LayoutCosts::of(LayoutCosts::Role::kFollows, shapes, {0}, 2 * elements,
                         shapes.output[1] == 1 ? 2 * elements : 12 * pixels + 0.2 * elements);
}

}  // namespace

std::unique_ptr<Kernel> lower_resize(const Lowering& lowering) {
  if (ResizeSettings(lowering.group.first().attributes).coordinates == ResizeSettings::Coordinates::kCropAndResize)
    return nullptr;
  return make_kernel(
      [&simd = lowering.simd](Binder& binder) {
        View x = binder.input(0);
        if (x.size() == 0) return false;
        const Shape& shape = binder.output().shape;
        const ResizeGeometry geometry(binder.attributes(), x.shape, nullptr, binder.value(2), binder.value(3));
        std::vector<std::optional<Taps>> taps(x.rank());
        bool only_repeats = true;
        for (size_t axis = 0; axis < x.rank(); ++axis) {
          if (geometry.is_unchanged(axis)) continue;
          const std::optional<Taps>& sampled = taps[axis] = taps_of(geometry, axis);
          if (!sampled) return false;
          only_repeats &= sampled->repeats(x.shape[axis]);
        }
        if (only_repeats && x.shape == shape) {
          binder.set_output(0, x);
          return true;
        }
        const Axes order = order_like(x, shape);
        x = only_repeats ? emit_repeats(binder, x, shape, order) : binder.in_order(x, order);
        // The innermost axis is the slowest to resample, so it goes after the others have shrunk, and before they grow.
        Axes turns = order;
        const auto growing =
            std::ranges::stable_partition(turns, [&](int64_t axis) { return shape[axis] < x.shape[axis]; });
        std::ranges::reverse(growing);
        for (const int64_t axis : turns) {
          std::optional<Taps>& sampled = taps[axis];
          if (!only_repeats && sampled)
            x = emit_axis(binder, simd, x, axis, order, *std::move(sampled), geometry.taps(axis));
        }
        binder.set_output(0, x);
        return true;
      },
      resize_layout_costs);
}

}  // namespace ferrule::cpu
