// ArgMax, ArgMin and Hardmax. NaN counts as the extreme in both directions.
#include <algorithm>
#include <cmath>

#include "core/integer_math.h"
#include "cpu/lowering.h"

namespace ferrule::cpu {
namespace {

// Finding the extreme with vectors and then searching for it pays from this length on.
constexpr int64_t kLongRow = 32;
// Of a longer row, only the block that holds the extreme is searched.
constexpr int64_t kSearchedBlock = 256;

template <bool kMaximum, bool kPrefersLast>
int64_t position_of_extreme(const SimdKernels& simd, const float* row, int64_t length) {
  const auto extreme_of = [&](int64_t first, int64_t count) {
    return simd.reduce_row(kMaximum ? Reduction::kMax : Reduction::kMin, row + first, count);
  };
  if (length > 2 * kSearchedBlock) {
    const int64_t blocks = ceil_div(length, kSearchedBlock);
    Range best;
    float extreme = 0;
    for (int64_t step = 0; step < blocks && !std::isnan(extreme); ++step) {
      const int64_t first = (kPrefersLast ? blocks - 1 - step : step) * kSearchedBlock;
      const Range block{first, std::min(first + kSearchedBlock, length)};
      const float own = extreme_of(block.begin, block.size());
      if (step == 0 || !(kMaximum ? own <= extreme : own >= extreme)) std::tie(best, extreme) = std::pair(block, own);
    }
    return best.begin + position_of_extreme<kMaximum, kPrefersLast>(simd, row + best.begin, best.size());
  }
  if (length >= kLongRow) {
    const float extreme = extreme_of(0, length);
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

std::unique_ptr<Kernel> lower_hardmax(const Lowering& lowering) {
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    const size_t axis = normalize_axis(binder.attributes().as<SoftmaxAttributes>().axis, binder.input(0).rank());
    const Axes order = order_with_last(binder.input(0).rank(), axis);
    const View x = binder.in_order(binder.input(0), order);
    const View y = binder.allocate_output(0, order);
    binder.emit(
        {.kernel = "hardmax", .reads = {x}, .writes = {y}},
        [&simd, length = x.shape[axis], size = x.size(), from = x.address, to = y.address](const Frame& frame) {
          frame.environment.threads.for_ranges(size / length, grain_for(length), [&](int64_t begin, int64_t end, int) {
            for (int64_t first = begin * length; first < end * length; first += length) {
              std::fill_n(frame.at(to) + first, length, 0.0F);
              frame.at(to)[first + position_of_extreme<true, false>(simd, frame.at(from) + first, length)] = 1;
            }
          });
        });
    return true;
  });
}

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
