// Which form of Winograd's minimal filtering suits a convolution. F(m, r) makes m outputs of a filter of r taps with
// m + r - 1 multiplications, at the price of as many weights.
#pragma once

#include <algorithm>
#include <optional>

#include "core/integer_math.h"
#include "cpu/conv/image.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

/// A filter along one axis, cut into pieces whose results are summed by the GEMMs, like more input channels. An axis
/// that is not transformed has F(1, 1), and a piece for each tap.
struct WinogradAxis {
  WinogradForm form{};
  int64_t filter_taps = 1;
  /// The stride of a transformed axis. Taps that lie so far apart make a filter of stride 1.
  int64_t phases = 1;

  bool is_transformed() const { return form.outputs > 1; }
  int64_t points() const { return form.outputs + form.taps - 1; }
  int64_t pieces() const { return phases * ceil_div(ceil_div(filter_taps, phases), form.taps); }
  /// The filter's tap that is tap `index` of a piece. Beyond its last, the weights are 0.
  int64_t tap(int64_t piece, int64_t index) const {
    return piece % phases + (piece / phases * form.taps + index) * phases;
  }

  /// A dilated filter is an ordinary one on each set of outputs that lie so far apart.
  int64_t output_step(const WindowAxis& axis) const { return is_transformed() ? axis.dilation : 1; }
  int64_t tiles_in_a_set(const WindowAxis& axis) const {
    return ceil_div(axis.output, output_step(axis) * form.outputs);
  }
  int64_t tiles(const WindowAxis& axis) const {
    return std::min(output_step(axis), axis.output) * tiles_in_a_set(axis);
  }
};

/// Either the last two axes are transformed, for filters of 3×3 on them, or any one is.
struct WinogradFilters {
  /// The form that is likely to be fastest on such a window, unless the direct method is. That may run on a kernel of
  /// this `accuracy`, while the transforms would magnify any rounding.
  static std::optional<WinogradFilters> best_for(const SimdKernels& simd, const ImageWindow& window, int64_t inputs,
                                                 int64_t outputs, Accuracy accuracy);

  int64_t points() const { return axes[0].points() * axes[1].points() * axes[2].points(); }
  int64_t pieces() const { return axes[0].pieces() * axes[1].pieces() * axes[2].pieces(); }
  std::array<int64_t, 3> piece_at(int64_t index) const {
    return {index / axes[2].pieces() / axes[1].pieces(), index / axes[2].pieces() % axes[1].pieces(),
            index % axes[2].pieces()};
  }
  /// Of the GEMM of each point.
  int64_t depth() const { return pieces() * inputs; }
  int64_t tiles(const ImageWindow& window) const;
  /// The two axes of a tile. Only the second is sure to be transformed.
  size_t down() const { return across() == 1 ? 0 : 1; }
  size_t across() const { return axes[2].is_transformed() ? 2 : axes[1].is_transformed() ? 1 : 0; }

  /// One matrix, in which each point has `depth` rows. A task then streams through one stretch of memory.
  PackedMatrix weights_layout(const SimdKernels& simd) const;
  /// From one panel of [taps][inputs] rows of `width` floats to one of that layout.
  void transform_panel(const SimdKernels& simd, const float* direct, int64_t width, float* transformed) const;

  std::array<WinogradAxis, 3> axes{};
  int64_t inputs = 0;
  int64_t outputs = 0;
};

}  // namespace ferrule::cpu
