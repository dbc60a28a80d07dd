#include "cpu/conv/separable.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "core/integer_math.h"
#include "core/os/cpu_info.h"

namespace ferrule::cpu {
namespace {

// The rows of a GEMM that repay reading its weights.
constexpr int64_t kPixelsPerStep = 24;
// The expansion multiplies one row of the image at a time.
constexpr int64_t kLeastWidth = 12;
constexpr int64_t kBandsPerThread = 8;

// Where a thread's last band ended. It lies at the start of that thread's scratch memory.
struct Progress {
  int64_t image = -1;
  int64_t next_row = 0;
  int64_t next_to_expand = 0;
};

void multiply_pixels(const SimdKernels& simd, const SeparableConvolution::Stage& stage, LeftRows input, Range pixels,
                     MutableRows output, std::byte* packed) {
  multiply(simd,
           {.rows = pixels.size(),
            .a = packed_for(stage.weights, input, pixels.size(), packed),
            .b = stage.weights,
            .c = output},
           *stage.epilogue, stage.operands.from(pixels.begin, 0));
}

}  // namespace

SeparableConvolution::SeparableConvolution(const ImageWindow& window, const Channels& channels, const Stages& stages,
                                           int threads)
    : window_(window),
      channels_(channels),
      depthwise_(channels.inputs > 0 ? window.with_pixel_stride(channels.wide) : window, channels.wide),
      ring_rows_((window.axes[1].taps - 1) * window.axes[1].dilation + 1),
      step_rows_(ceil_div(kPixelsPerStep, window.across().output)) {
  // A thread that goes on to the next band keeps the rows that it has expanded. One that helps out must redo them.
  const int64_t overlap = channels.inputs > 0 ? std::max<int64_t>(ring_rows_ - window.axes[1].stride, 0) : 0;
  const int64_t least_rows = std::max(step_rows_, ceil_div(2 * overlap, window.axes[1].stride));
  const int64_t fair = threads / std::gcd<int64_t>(window.batch, threads);
  const int64_t each =
      std::clamp<int64_t>(window.axes[1].output / (fair * least_rows), 1, threads == 1 ? 1 : kBandsPerThread);
  bands_ = std::min(window.axes[1].output, fair * each);
  repeated_rows_ = (fair - 1) * overlap;
  if (channels.inputs > 0) packed_bytes_ = packed_bytes_for(stages.expansion.weights, window.across().input);
  if (channels.outputs > 0)
    packed_bytes_ =
        std::max(packed_bytes_, packed_bytes_for(stages.projection.weights, step_rows_ * window.across().output));
}

bool SeparableConvolution::is_worthwhile(int threads) const {
  const WindowAxis& down = window_.axes[1];
  const int64_t pixels =
      channels_.inputs > 0 ? down.input * window_.across().input : down.output * window_.across().output;
  const int64_t cache = level2_cache_bytes() / int64_t{sizeof(float)};
  const bool spills = window_.batch * pixels * channels_.wide / threads > cache / 2;
  const bool weights_stay = (channels_.inputs + channels_.outputs) * channels_.wide <= cache / 2;
  return spills && weights_stay && window_.across().input >= kLeastWidth && 6 * repeated_rows_ <= down.input &&
         window_.batch * bands_ >= threads;
}

double SeparableConvolution::flops() const {
  const int64_t input_pixels = window_.batch * window_.axes[1].input * window_.across().input;
  return GemmShape{1, input_pixels, channels_.wide, channels_.inputs}.flops() + depthwise_.flops() +
         GemmShape{1, window_.output_pixels(), channels_.outputs, channels_.wide}.flops();
}

int64_t SeparableConvolution::wide_row_size(int64_t pixels) const {
  return round_up(pixels * channels_.wide, kMaxLanes);
}

size_t SeparableConvolution::scratch_bytes() const {
  return static_cast<size_t>(kMaxLanes + ring_size() + filtered_size()) * sizeof(float) + packed_bytes_ +
         depthwise_.scratch_bytes();
}

void SeparableConvolution::run_band(const SimdKernels& simd, const float* input, const Stages& stages, int64_t image,
                                    Range rows, MutableRows output, float* scratch) const {
  const WindowAxis& down = window_.axes[1];
  const WindowAxis& across = window_.across();
  float* const ring = scratch + kMaxLanes;
  float* const filtered = ring + ring_size();
  auto* const packed = reinterpret_cast<std::byte*>(filtered + filtered_size());
  auto** const under_window = reinterpret_cast<const float**>(packed + packed_bytes_);
  input += image * window_.batch_stride;

  auto& progress = *reinterpret_cast<Progress*>(scratch);
  if (progress.image != image || progress.next_row != rows.begin) progress.next_to_expand = 0;
  progress.image = image;
  progress.next_row = rows.end;
  int64_t& next_to_expand = progress.next_to_expand;
  const auto wide_row = [&](int64_t y) { return ring + y % ring_rows_ * wide_row_size(across.input); };
  const auto find_rows = [&](int64_t output_y) {
    next_to_expand = std::max(next_to_expand, down.position(output_y, 0));
    const int64_t end = std::min(down.position(output_y, down.taps - 1) + 1, down.input);
    for (; channels_.inputs > 0 && next_to_expand < end; ++next_to_expand) {
      const int64_t pixel = (image * down.input + next_to_expand) * across.input;
      multiply_pixels(simd, stages.expansion, {input + next_to_expand * window_.strides[1], window_.strides[2]},
                      {pixel, pixel + across.input}, {wide_row(next_to_expand), channels_.wide}, packed);
    }
    for (int64_t tap = 0; tap < down.taps; ++tap) {
      const int64_t y = down.position(output_y, tap);
      under_window[tap] = !down.contains(y)      ? nullptr
                          : channels_.inputs > 0 ? wide_row(y)
                                                 : input + y * window_.strides[1];
    }
  };

  const auto first_pixel = [&](int64_t y) { return (image * down.output + y) * across.output; };
  const auto output_at = [&](int64_t y) {
    return MutableRows{output.data + first_pixel(y) * output.stride, output.stride};
  };
  for (int64_t first = rows.begin; first < rows.end; first += step_rows_) {
    const int64_t end = std::min(first + step_rows_, rows.end);
    for (int64_t y = first; y < end; ++y) {
      find_rows(y);
      const MutableRows target =
          channels_.outputs > 0 ? MutableRows{filtered + (y - first) * across.output * channels_.wide, channels_.wide}
                                : output_at(y);
      depthwise_.run_row(simd, under_window, reinterpret_cast<const float*>(stages.depthwise.weights.data),
                         channels_.wide, target, *stages.depthwise.epilogue,
                         stages.depthwise.operands.from(first_pixel(y), 0));
    }
    if (channels_.outputs == 0) continue;
    multiply_pixels(simd, stages.projection, {filtered, channels_.wide}, {first_pixel(first), first_pixel(end)},
                    output_at(first), packed);
  }
}

void SeparableConvolution::run(const Cores& cores, const float* input, const Stages& stages, MutableRows output) const {
  for (int worker = 0; worker < cores.threads.width(); ++worker) std::construct_at(cores.scratch<Progress>(worker));
  cores.threads.for_each(window_.batch * bands_, [&](int64_t task, int worker) {
    run_band(cores.simd, input, stages, task / bands_, part_of(window_.axes[1].output, bands_, task % bands_), output,
             cores.scratch(worker));
  });
}

}  // namespace ferrule::cpu
