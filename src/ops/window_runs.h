// A sliding window of any rank as runs along its last axis, whose loops need no table and no test for padding.
#pragma once

#include <algorithm>

#include "core/integer_math.h"
#include "ops/kernel_context.h"
#include "ops/window.h"

namespace ferrule {

/// Neighbouring output positions of one channel, at all of which one tap falls inside the input. Taps and positions are
/// counted row-major.
struct TapRun {
  int64_t tap = 0;
  int64_t output = 0;  ///< The first.
  int64_t input = 0;   ///< Where the tap falls for that one.
  int64_t count = 1;
  int64_t stride = 1;  ///< In the input.

  /// Calls `visit(output, input)` for each position, in any order or in vectors.
  template <class Visit>
  void for_each(Visit visit) const {
    const auto loop = [visit, first_output = output, first_input = input, length = count](auto step) {
#pragma omp simd simdlen(8)
      for (int64_t i = 0; i < length; ++i) visit(first_output + i, first_input + i * step);
    };
    stride == 1 ? loop(std::integral_constant<int64_t, 1>()) : loop(stride);
  }
};

/// The output positions [first, second) of an axis at which a tap falls inside the input.
inline std::pair<int64_t, int64_t> outputs_reaching_input(const WindowAxis& axis, int64_t tap) {
  const auto outputs_before = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position - axis.position(0, tap), 0);
    return std::min(axis.stride == 1 ? distance : ceil_div(distance, axis.stride), axis.output);
  };
  return {outputs_before(0), outputs_before(axis.input)};
}

/// The tap to go on with after `tap`, which falls inside the input for the outputs [first, end). A window may be far
/// larger than its input, so if there were no such outputs, all the taps that would have none either are skipped.
inline int64_t next_tap_to_try(const WindowAxis& axis, int64_t tap, int64_t first, int64_t end) {
  if (first < end) return tap + 1;
  return first == 0 ? axis.taps : ceil_div(-axis.position(first - 1, 0), axis.dilation);
}

/// Visits the runs along the last axis, for each of `rows`. The bounds of a tap are found once for all of them.
template <class Visit>
void for_each_tap_run_of_rows(const KernelContext& context, const WindowAxis& axis, const Visit& visit,
                              const TapRun& rows) {
  for (int64_t tap = 0, next = 0; tap < axis.taps && rows.count > 0; tap = next) {
    const auto [first, end] = outputs_reaching_input(axis, tap);
    next = next_tap_to_try(axis, tap, first, end);
    context.check_cancelled();
    TapRun run{rows.tap * axis.taps + tap, rows.output * axis.output + first,
               rows.input * axis.input + axis.position(first, tap), end - first, axis.stride};
    for (int64_t row = 0; row < rows.count && first < end;
         ++row, run.output += axis.output, run.input += rows.stride * axis.input)
      visit(run);
  }
}

/// Visits the runs of `axes` that lie within `outer`. Each output position meets its taps in order.
template <class Visit>
void for_each_tap_run(const KernelContext& context, std::span<const WindowAxis> axes, const Visit& visit,
                      const TapRun& outer = {}) {
  constexpr int64_t kLongRun = 1024;
  if (axes.empty()) return visit(outer);
  const WindowAxis& axis = axes.front();
  for (int64_t tap = 0, next = 0; tap < axis.taps; tap = next) {
    const auto [first, end] = outputs_reaching_input(axis, tap);
    next = next_tap_to_try(axis, tap, first, end);
    const auto run_from = [&, last = end](int64_t output) {
      return TapRun{outer.tap * axis.taps + tap, outer.output * axis.output + output,
                    outer.input * axis.input + axis.position(output, tap), last - output, axis.stride};
    };
    if (axes.size() > 1 || end - first > kLongRun || axis.taps > kLongRun) context.check_cancelled();
    if (axes.size() == 2) {
      for_each_tap_run_of_rows(context, axes[1], visit, run_from(first));
    } else if (axes.size() > 2) {
      for (int64_t output = first; output < end; ++output)
        for_each_tap_run(context, axes.subspan(1), visit, run_from(output));
    } else if (first < end) {
      visit(run_from(first));
    }
  }
}

}  // namespace ferrule
