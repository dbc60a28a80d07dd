#include "cpu/conv/winograd_filters.h"

#include <vector>

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {
namespace {

// Costs are in multiply-adds. Weights come from memory while others are in use, so only part of that time is added.
constexpr double kCostOfLoadingAWeight = 14;
constexpr double kCostOfTransformingAValue = 10;
// A gain of under a tenth is not worth more memory.
constexpr double kWorthwhileShare = 0.9;

// Beyond this many weights in a layer, each must also save time enough to be worth its memory.
constexpr int64_t kManyWeights = 4 << 20;
constexpr double kCostOfKeepingAWeight = 48;

double cost_of_gemm(double rows, double weights) {
  return (std::max(rows, kCostOfLoadingAWeight) + kCostOfLoadingAWeight / 4) * weights;
}

double winograd_cost(const WinogradFilters& filters, const ImageWindow& window) {
  const auto tiles = static_cast<double>(filters.tiles(window));
  const int64_t excess = std::max<int64_t>(filters.points() * filters.depth() * filters.outputs - kManyWeights, 0);
  return kCostOfKeepingAWeight * static_cast<double>(excess) +
         static_cast<double>(filters.points()) *
             (cost_of_gemm(tiles, static_cast<double>(filters.depth() * filters.outputs)) +
              kCostOfTransformingAValue * tiles * static_cast<double>(filters.depth() + filters.outputs));
}

// The direct method passes over a tap that lies in the padding for a whole run of outputs.
double share_of_taps_read(const WindowAxis& axis, int64_t run) {
  double read = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t in_padding = std::abs(axis.position(0, tap)) / axis.stride;
    if (in_padding < axis.output) read += static_cast<double>(axis.output - std::max<int64_t>(in_padding - run + 1, 0));
  }
  return axis.pad_begin == 0 ? 1 : read / static_cast<double>(axis.taps * axis.output);
}

double direct_cost(const SimdKernels& simd, const ImageWindow& window, int64_t inputs, int64_t outputs,
                   Accuracy accuracy) {
  const GemmShape shape{1, window.output_pixels(), outputs, window.taps() * inputs, window.taps()};
  const GemmKernel& plain = *matrix_layout(simd, shape.depth, outputs).kernel;
  const PackedMatrix fastest = with_cheapest_kernel(
      simd,
      rounded_layout(simd, shape.depth, outputs, accuracy, WeightType::kFloat32, /*may_balance=*/true, shape.taps),
      shape.rows);
  const double taps_read = share_of_taps_read(window.axes[0], 1) * share_of_taps_read(window.axes[1], 1) *
                           share_of_taps_read(window.axes[2], plain.tile.rows);
  const double share = fastest.kernel->left ? fastest.kernel->cost(shape) / plain.cost(shape) : taps_read;
  return share * cost_of_gemm(static_cast<double>(shape.rows), static_cast<double>(shape.depth * outputs));
}

// From the fewest weights to the most.
std::vector<WinogradFilters> candidates_for(const ImageWindow& window, int64_t inputs, int64_t outputs) {
  WinogradFilters plain{.inputs = inputs, .outputs = outputs};
  for (size_t axis = 0; axis < 3; ++axis) plain.axes.at(axis).filter_taps = window.axes.at(axis).taps;
  std::vector<WinogradFilters> candidates;
  const auto is_of_square = [](const WindowAxis& axis) { return axis.taps == 3 && axis.stride == 1; };
  if (is_of_square(window.axes[1]) && is_of_square(window.axes[2])) {
    for (const int size : {2, 4}) {
      WinogradFilters& square = candidates.emplace_back(plain);
      square.axes[1].form = square.axes[2].form = {size, 3};
    }
    return candidates;
  }
  for (size_t axis = 3; axis-- > 0;) {
    const WindowAxis& along = window.axes.at(axis);
    if (along.taps <= 2 * along.stride || (along.stride > 1 && along.dilation > 1)) continue;
    for (const WinogradForm form : {WinogradForm{4, 3}, {4, 5}, {5, 4}, {6, 3}})
      candidates.emplace_back(plain).axes.at(axis) = {form, along.taps, along.stride};
  }
  std::ranges::stable_sort(candidates, {}, [](const WinogradFilters& each) { return each.points() * each.pieces(); });
  return candidates;
}

}  // namespace

std::optional<WinogradFilters> WinogradFilters::best_for(const SimdKernels& simd, const ImageWindow& window,
                                                         int64_t inputs, int64_t outputs, Accuracy accuracy) {
  if (inputs < simd.lanes || outputs < simd.lanes || window.output_pixels() <= 0) return std::nullopt;
  double least = kWorthwhileShare * direct_cost(simd, window, inputs, outputs, accuracy);
  std::optional<WinogradFilters> best;
  for (const WinogradFilters& candidate : candidates_for(window, inputs, outputs)) {
    if (const double cost = winograd_cost(candidate, window); cost < least) {
      least = kWorthwhileShare * cost;
      best = candidate;
    }
  }
  return best;
}

int64_t WinogradFilters::tiles(const ImageWindow& window) const {
  return window.batch * axes[0].tiles(window.axes[0]) * axes[1].tiles(window.axes[1]) * axes[2].tiles(window.axes[2]);
}

PackedMatrix WinogradFilters::weights_layout(const SimdKernels& simd) const {
  return matrix_layout(simd, points() * depth(), outputs);
}

void WinogradFilters::transform_panel(const SimdKernels& simd, const float* direct, int64_t width,
                                      float* transformed) const {
  const int64_t count = inputs * width;
  for (int64_t index = 0; index < pieces(); ++index) {
    const std::array<int64_t, 3> piece = piece_at(index);
    SmallVector<const float*, 9> taps;
    for (int z = 0; z < axes[0].form.taps; ++z) {
      for (int y = 0; y < axes[1].form.taps; ++y) {
        for (int x = 0; x < axes[2].form.taps; ++x) {
          const std::array at{axes[0].tap(piece[0], z), axes[1].tap(piece[1], y), axes[2].tap(piece[2], x)};
          const bool exists = at[0] < axes[0].filter_taps && at[1] < axes[1].filter_taps && at[2] < axes[2].filter_taps;
          const int64_t tap = (at[0] * axes[1].filter_taps + at[1]) * axes[2].filter_taps + at[2];
          taps.push_back(exists ? direct + tap * count : nullptr);
        }
      }
    }
    simd.winograd_weights(axes.at(down()).form, axes.at(across()).form, count, taps.data(),
                          {transformed + index * count, pieces() * count});
  }
}

}  // namespace ferrule::cpu
