#include "cpu/conv/winograd_gradient.h"

#include <algorithm>

#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {
namespace {

constexpr WinogradForm kForm{4, 3};
constexpr int64_t kSide = kForm.outputs + kForm.taps - 1;
constexpr int64_t kPoints = kSide * kSide;
// A task has so many input and output channels, and takes so many tiles at a time. That about fills the second-level
// cache.
constexpr int64_t kChannels = 64;
constexpr int64_t kTilesInBlock = 32;
constexpr int64_t kLeastTasks = 8;
// There is room for the last panel of any kernel. Points that lay a power of two apart would compete for the same sets
// of the cache.
constexpr int64_t kOperandStride = kTilesInBlock * (kChannels + 2 * kMaxLanes) + kMaxLanes;
constexpr int64_t kSumStride = kChannels * kChannels + kMaxLanes;

int64_t tiles_along(const WindowAxis& axis) { return ceil_div(axis.output, kForm.outputs); }

int64_t count_tiles(const ImageWindow& window) {
  return window.batch * tiles_along(window.axes[1]) * tiles_along(window.axes[2]);
}

}  // namespace

struct WinogradWeightGradient::Task {
  const float* image;
  Rows gradient;
  float* result;
  Range inputs;
  Range outputs;
  Range tiles;
};

bool WinogradWeightGradient::suits(const ImageWindow& window, int64_t inputs, int64_t outputs) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.taps == kForm.taps && axis.stride == 1 && axis.dilation == 1 && axis.output > kForm.outputs;
  };
  return window.axes[0].input == 1 && window.axes[0].output == 1 && window.axes[0].taps == 1 &&
         is_plain(window.axes[1]) && is_plain(window.axes[2]) && inputs % kMaxLanes == 0 && outputs % kMaxLanes == 0 &&
         count_tiles(window) >= kTilesInBlock;
}

WinogradWeightGradient::WinogradWeightGradient(const SimdKernels& simd, const ImageWindow& window, int64_t inputs,
                                               int64_t outputs)
    : window_(window),
      inputs_(inputs),
      outputs_(outputs),
      tiles_(count_tiles(window)),
      kernel_(matrix_layout(simd, kTilesInBlock, kChannels).kernel),
      parts_(std::min(ceil_div(kLeastTasks, ceil_div(inputs, kChannels) * ceil_div(outputs, kChannels)),
                      ceil_div(tiles_, 4 * kTilesInBlock))) {}

double WinogradWeightGradient::flops() const { return GemmShape{kPoints, outputs_, inputs_, tiles_}.flops(); }

size_t WinogradWeightGradient::scratch_bytes() const {
  return (kPoints * (2 * kOperandStride + kSumStride) + kChannels * kTilesInBlock) * sizeof(float);
}

void WinogradWeightGradient::run_task(const SimdKernels& simd, const Task& task, float* scratch) const {
  float* const images = scratch;
  float* const gradients = images + kPoints * kOperandStride;
  float* const sums = gradients + kPoints * kOperandStride;
  float* const transposed = sums + kPoints * kSumStride;
  const WindowAxis& down = window_.axes[1];
  const WindowAxis& across = window_.axes[2];
  const auto side = [](int64_t first, int64_t size, int64_t stride) {
    return WinogradTile::Side{kForm, {-first, size - first}, stride};
  };
  // The lanes past the last channel are multiplied too.
  std::fill_n(images, kPoints * kOperandStride, 0.0F);
  for (int64_t first = task.tiles.begin; first < task.tiles.end; first += kTilesInBlock) {
    const int64_t depth = std::min(kTilesInBlock, task.tiles.end - first);
    const PackedMatrix packed = PackedMatrix::layout(*kernel_, depth, task.inputs.size());
    for (int64_t i = 0; i < depth; ++i) {
      const int64_t x = (first + i) % tiles_along(across) * kForm.outputs;
      const int64_t y = (first + i) / tiles_along(across) % tiles_along(down) * kForm.outputs;
      const int64_t item = (first + i) / tiles_along(across) / tiles_along(down);
      const int64_t top = down.position(y, 0);
      const int64_t left = across.position(x, 0);
      const int64_t offset = item * window_.batch_stride + top * window_.strides[1] + left * window_.strides[2];
      for (int64_t channel = 0; channel < task.inputs.size(); channel += kernel_->tile.cols) {
        const auto [panel, room] = panel_columns_from(packed.at(images), channel);
        simd.winograd_input(
            {side(top, down.input, window_.strides[1]), side(left, across.input, window_.strides[2]),
             offset + task.inputs.begin + channel, std::min(room, task.inputs.size() - channel), kOperandStride},
            task.image, panel.data + i * panel.stride);
      }
      const int64_t stride = task.gradient.stride;
      simd.winograd_output_gradient({side(y, down.output, across.output * stride), side(x, across.output, stride),
                                     ((item * down.output + y) * across.output + x) * stride + task.outputs.begin,
                                     task.outputs.size(), kOperandStride},
                                    task.gradient.data, gradients + i * kChannels);
    }
    for (int64_t point = 0; point < kPoints; ++point) {
      simd.transpose({gradients + point * kOperandStride, kChannels}, depth, task.outputs.size(),
                     {transposed, kTilesInBlock});
      float* const own = sums + point * kSumStride;
      multiply({.rows = task.outputs.size(),
                .a = {transposed, kTilesInBlock},
                .b = packed.at(images + point * kOperandStride),
                .c = {own, kChannels},
                .addends = {{first > task.tiles.begin ? own : nullptr, kChannels}}});
    }
  }
  for (int64_t output = task.outputs.begin; output < task.outputs.end; ++output) {
    simd.winograd_weight_gradient(task.inputs.size(), {sums + (output - task.outputs.begin) * kChannels, kSumStride},
                                  {task.result + output * window_.taps() * inputs_ + task.inputs.begin, inputs_});
  }
}

void WinogradWeightGradient::run(const Cores& cores, const float* image, Rows gradient, float* result) const {
  const int64_t columns = ceil_div(inputs_, kChannels);
  const int64_t rows = ceil_div(outputs_, kChannels);
  const auto band = [](int64_t index, int64_t count) {
    return Range{index * kChannels, std::min((index + 1) * kChannels, count)};
  };
  cores.threads.for_each(parts_ * rows * columns, [&](int64_t task, int worker) {
    const int64_t part = task / columns / rows;
    run_task(cores.simd,
             {image, gradient, result + part * outputs_ * window_.taps() * inputs_, band(task % columns, inputs_),
              band(task / columns % rows, outputs_), part_of(tiles_, parts_, part)},
             cores.scratch(worker));
  });
}

}  // namespace ferrule::cpu
