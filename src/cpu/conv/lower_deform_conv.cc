// DeformConv on images. Each task samples the windows of its pixels, a vector of channels at a time, for the GEMM.
#include <algorithm>
#include <cmath>

#include "core/integer_math.h"
#include "cpu/gemm/lower_gemm.h"
#include "ops/window.h"

namespace ferrule::cpu {
namespace {

enum DeformInput : uint8_t { kDeformImage, kDeformFilters, kDeformOffsets, kDeformBias, kDeformMask };

constexpr int64_t kDeformedPixelsPerTask = 48;

// All three views have their channels last.
struct DeformedWindows {
  View image;
  View offsets;
  View mask;
  Window window;
  int64_t offset_groups;

  // Writes [taps][channels] for one pixel of the output, counted over the whole batch.
  void sample(const SimdKernels& simd, const Frame& frame, int64_t pixel, float* row) const {
    const WindowAxis& down = window[0];
    const WindowAxis& across = window[1];
    const int64_t channels = image.shape[1];
    const int64_t width = channels / offset_groups;
    const int64_t taps = down.taps * across.taps;
    const float* const planes =
        frame.at(image.address) + pixel / (down.output * across.output) * down.input * across.input * channels;
    const float* shift = frame.at(offsets.address) + pixel * offsets.shape[1];
    const float* gain = mask.exists() ? frame.at(mask.address) + pixel * mask.shape[1] : nullptr;
    const int64_t top = down.position(pixel / across.output % down.output, 0);
    const int64_t left = across.position(pixel % across.output, 0);
    for (int64_t group = 0; group < offset_groups; ++group) {
      for (int64_t tap = 0; tap < taps; ++tap, shift += 2) {
        const int64_t tap_row = tap / across.taps;
        const double y = static_cast<double>(top + tap_row * down.dilation) + shift[0];
        const double x = static_cast<double>(left + tap % across.taps * across.dilation) + shift[1];
        interpolate(simd, planes + group * width, y, x, gain ? *gain++ : 1,
                    {row + tap * channels + group * width, static_cast<size_t>(width)});
      }
    }
  }

  void interpolate(const SimdKernels& simd, const float* planes, double y, double x, float gain,
                   std::span<float> target) const {
    std::array<const float*, 4> corners{};
    std::array<float, 4> weights{};
    int64_t count = 0;
    if (y > -1 && y < static_cast<double>(window[0].input) && x > -1 && x < static_cast<double>(window[1].input)) {
      const int64_t top = static_cast<int64_t>(y + 1) - 1;
      const int64_t left = static_cast<int64_t>(x + 1) - 1;
      for (const int64_t row : {top, top + 1}) {
        for (const int64_t col : {left, left + 1}) {
          if (!window[0].contains(row) || !window[1].contains(col)) continue;
          corners[count] = planes + (row * window[1].input + col) * image.shape[1];
          weights[count++] = gain * static_cast<float>((1 - std::abs(y - static_cast<double>(row))) *
                                                       (1 - std::abs(x - static_cast<double>(col))));
        }
      }
    }
    if (count > 0) return simd.blend(corners.data(), weights.data(), count, std::ssize(target), target.data());
    std::ranges::fill(target, 0 * gain);
  }
};

class DeformConvKernel final : public Kernel {
 public:
  DeformConvKernel(const SimdKernels& simd, const PackedMatrix& filters) : simd_(simd), filters_(filters) {}

  bool has_packed(size_t input) const override { return input == kDeformFilters; }

  bool bind(Binder& binder) const override {
    const auto pixel_by_pixel = [&](DeformInput input) {
      return binder.input(input).exists() ? binder.in_order(binder.input(input), channels_last(4)) : View();
    };
    const DeformedWindows windows{pixel_by_pixel(kDeformImage), pixel_by_pixel(kDeformOffsets),
                                  pixel_by_pixel(kDeformMask),
                                  make_window(binder.attributes(), binder.input(kDeformImage).shape,
                                              std::span(binder.input(kDeformFilters).shape).subspan(2)),
                                  binder.attributes().as<DeformConvAttributes>().offset_groups};
    const View bias = binder.contiguous(binder.input(kDeformBias));
    const View y = binder.allocate_output(0, channels_last(4));
    const int64_t pixels = y.size() / filters_.cols;
    const int64_t sample_floats = round_up(kDeformedPixelsPerTask * filters_.depth, kMaxLanes);
    binder.emit({.kernel = "deformable conv",
                 .reads = {windows.image, windows.offsets, windows.mask, bias},
                 .writes = {y},
                 .scratch_bytes = sample_floats * sizeof(float) + packed_bytes_for(filters_, kDeformedPixelsPerTask),
                 .flops = 2.0 * static_cast<double>(y.size() * filters_.depth),
                 .weight_bytes = filters_.byte_size()},
                [=, this, bias = bias.address, to = y.address](const Frame& frame) {
                  const Cores cores = cores_of(simd_, frame);
                  cores.threads.for_each(ceil_div(pixels, kDeformedPixelsPerTask), [&](int64_t task, int worker) {
                    const int64_t first = task * kDeformedPixelsPerTask;
                    const int64_t count = std::min(kDeformedPixelsPerTask, pixels - first);
                    float* const samples = cores.scratch(worker);
                    for (int64_t i = 0; i < count; ++i)
                      windows.sample(simd_, frame, first + i, samples + i * filters_.depth);
                    multiply({.rows = count,
                              .a = packed_for(filters_, {samples, filters_.depth}, count,
                                              reinterpret_cast<std::byte*>(samples + sample_floats)),
                              .b = filters_,
                              .c = {frame.at(to) + first * filters_.cols, filters_.cols},
                              .addends = {{frame.at(bias)}}});
                  });
                });
    return true;
  }

 private:
  const SimdKernels& simd_;
  PackedMatrix filters_;
};

}  // namespace

std::unique_ptr<Kernel> lower_deform_conv(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  const Constant* const filters = lowering.group.constant(node.input(kDeformFilters));
  if (!filters || filters->byte_size() == 0 || filters->shape().size() != 4 ||
      node.attributes.as<DeformConvAttributes>().groups != 1)
    return nullptr;
  const Shape& shape = filters->shape();
  const PackedMatrix packed = pack_constant(
      lowering, *filters, {size_between(shape, 1, 4), shape[0], /*transposed=*/true, shape[2] * shape[3]});
  return std::make_unique<DeformConvKernel>(lowering.simd,
                                            with_cheapest_kernel(lowering.simd, packed, kDeformedPixelsPerTask));
}

}  // namespace ferrule::cpu
