#include "ops/window.h"

#include <algorithm>
#include <ranges>

#include "core/check.h"
#include "ops/typed_attributes.h"

namespace ferrule {
namespace {

using AutoPad = WindowAttributes::AutoPad;

// Bounded, so that no position in a window can overflow.
int64_t setting(std::span<const int64_t> values, std::string_view name, size_t index, size_t count, int64_t least) {
  if (values.empty()) return least;
  check(values.size() == count, "attribute '{}' has {} values, but needs {}", name, values.size(), count);
  check(values[index] >= least && values[index] <= INT32_MAX, "attribute '{}' is out of range: {}", name,
        Shape(values));
  return values[index];
}

WindowAxis make_axis(const PoolAttributes& given, size_t index, size_t rank, int64_t input, int64_t taps) {
  check(taps > 0 && taps <= INT32_MAX, "the kernel has size {} on spatial axis {}", taps, index);
  WindowAxis axis{.input = input,
                  .taps = taps,
                  .stride = setting(given.strides, "strides", index, rank, 1),
                  .dilation = setting(given.dilations, "dilations", index, rank, 1)};
  const int64_t extent = (taps - 1) * axis.dilation + 1;
  if (given.pads_to_same()) {
    axis.output = checked_add(input, axis.stride - 1) / axis.stride;
    const int64_t total = std::max<int64_t>(0, (axis.output - 1) * axis.stride - input + extent);
    axis.pad_begin = given.auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
    axis.pad_end = total - axis.pad_begin;
    return axis;
  }
  if (given.auto_pad == AutoPad::kNotSet) {
    axis.pad_begin = setting(given.pads, "pads", index, 2 * rank, 0);
    axis.pad_end = setting(given.pads, "pads", rank + index, 2 * rank, 0);
  }
  const bool ceil_mode = given.ceil_mode;
  const int64_t padded = checked_add(input, axis.pad_begin + axis.pad_end);
  const int64_t room = checked_add(padded - extent, ceil_mode ? axis.stride - 1 : 0);
  check(room >= -axis.stride, "a window of {} does not fit spatial axis {}, whose padded size is {}", extent, index,
        padded);
  axis.output = room < 0 ? 0 : room / axis.stride + 1;
  // A window that would start in the trailing padding is left out.
  if (ceil_mode && axis.output > 0 && (axis.output - 1) * axis.stride >= input + axis.pad_begin) --axis.output;
  return axis;
}

void check_ranks(size_t input_rank, size_t kernel_rank) {
  check(
      input_rank >= 3 && kernel_rank == input_rank - 2,
      "an input of rank {} does not fit a kernel with {} spatial axes; it needs a batch and a channel axis before them",
      input_rank, kernel_rank);
}

}  // namespace

Window make_window(const Attributes& attributes, const Shape& input, std::span<const int64_t> kernel_shape) {
  check_ranks(input.size(), kernel_shape.size());
  const auto given = attributes.as<PoolAttributes>();
  Window window;
  for (size_t i = 0; i < kernel_shape.size(); ++i) {
    window.push_back(make_axis(given, i, kernel_shape.size(), input[i + 2], kernel_shape[i]));
  }
  return window;
}

std::optional<int64_t> input_offset(const Window& window, int64_t position, int64_t tap) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (const WindowAxis& axis : std::views::reverse(window)) {
    const int64_t place = axis.position(position % axis.output, tap % axis.taps);
    if (!axis.contains(place)) return std::nullopt;
    offset += place * stride;
    stride *= axis.input;
    position /= axis.output;
    tap /= axis.taps;
  }
  return offset;
}

bool is_one_by_one(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  });
}

Dims window_output_shape(const Attributes& attributes, const Dims& input, Dim channels, const Dims& kernel_shape) {
  check_ranks(input.size(), kernel_shape.size());
  const auto given = attributes.as<PoolAttributes>();
  Dims output{input[0], channels};
  for (size_t i = 0; i < kernel_shape.size(); ++i) {
    const Dim& size = input[i + 2];
    const bool known = size.is_constant() && kernel_shape[i].is_constant();
    output.push_back(known ? make_axis(given, i, kernel_shape.size(), size.value(), kernel_shape[i].value()).output
                           : Dim());
  }
  return output;
}

}  // namespace ferrule
