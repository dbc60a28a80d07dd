// ArgMax and ArgMin. NaN counts as the extreme in both directions.
#include <algorithm>
#include <cmath>

#include "cpu/lowering.h"

namespace ferrule::cpu {
namespace {

// Finding the extreme with vectors and then searching for it pays from this length on.
constexpr int64_t kLongRow = 32;

template <bool kMaximum, bool kPrefersLast>
int64_t position_of_extreme(const SimdKernels& simd, const float* row, int64_t length) {
  if (length >= kLongRow) {
    const float extreme = simd.reduce_row(kMaximum ? Reduction::kMax : Reduction::kMin, row, length);
    const auto is_extreme = [=](float value) { return value == extreme || std::isnan(value); };
    if constexpr (!kPrefersLast) return std::find_if(row, row + length, is_extreme) - row;
    return std::find_if(std::reverse_iterator(row + length), std::reverse_iterator(row), is_extreme).base() - row - 1;
  }
  int64_t best = kPrefersLast ? length - 1 : 0;
  float extreme = row[best];
  for (int64_t step = 0; step < length; ++step) {
    const int64_t i = kPrefersLast ? length - 1 - step : step;
    if (std::isnan(row[i])) [[unlikely]] {
      return i;
    }
    best = (kMaximum ? row[i] > extreme : row[i] < extreme) ? i : best;
    extreme = kMaximum ? std::max(extreme, row[i]) : std::min(extreme, row[i]);
  }
  return best;
}

}  // namespace

std::unique_ptr<Kernel> lower_arg_extreme(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  const bool prefers_last = node.attributes.as<ArgExtremeAttributes>().prefers_last;
  const auto find = node.is("ArgMax")
                        ? (prefers_last ? position_of_extreme<true, true> : position_of_extreme<true, false>)
                        : (prefers_last ? position_of_extreme<false, true> : position_of_extreme<false, false>);
  return make_kernel([&simd = lowering.simd, find](Binder& binder) {
    Shape shape = binder.input(0).shape;
    const int64_t axis = normalize_axis(binder.attributes().as<ArgExtremeAttributes>().axis, shape.size());
    Axes order = order_like(binder.input(0), shape);
    std::ranges::stable_partition(order, [&](int64_t other) { return other != axis; });
    const View x = binder.in_order(binder.input(0), order);
    const int64_t length = std::exchange(shape[axis], 1);
    const View y = binder.allocate(DataType::kInt64, shape, order);
    binder.emit({.kernel = "arg extreme", .reads = {x}, .writes = {y}},
                [=, &simd, rows = y.size(), from = x.address, to = y.address](const Frame& frame) {
                  frame.environment.threads.for_ranges(rows, grain_for(length), [&](int64_t begin, int64_t end, int) {
                    for (int64_t row = begin; row < end; ++row) {
                      frame.at<int64_t>(to)[row] = find(simd, frame.at(from) + row * length, length);
                    }
                  });
                });
    binder.set_output(0, binder.reshaped(y, binder.output().shape));
    return true;
  });
}

}  // namespace ferrule::cpu
