#include "cpu/conv/convolution.h"

#include <algorithm>

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

namespace {

int64_t groups_per_task(int64_t groups, int64_t inputs) {
  constexpr int64_t kChannelsPerTask = 128;
  int64_t count = std::clamp<int64_t>(kChannelsPerTask / inputs, 1, groups);
  while (groups % count != 0) --count;
  return count;
}

}  // namespace

IndirectConvolution::IndirectConvolution(const SimdKernels& simd, const ImageWindow& window, int64_t groups,
                                         int64_t inputs, int64_t outputs, int threads)
    : window_(window),
      inputs_(inputs),
      groups_per_task_(groups_per_task(groups, inputs)),
      tasks_(simd,
             {.batch = groups / groups_per_task_,
              .rows = window.output_pixels(),
              .cols = outputs,
              .depth = window.taps() * inputs},
             threads) {}

// The table, and after it the rows under one window.
size_t IndirectConvolution::table_size() const {
  return static_cast<size_t>(window_.taps() * tasks_.max_rows() + window_.taps_above());
}

size_t IndirectConvolution::scratch_bytes() const {
  return table_size() * sizeof(float*) + static_cast<size_t>(groups_per_task_ * inputs_) * sizeof(float);
}

void IndirectConvolution::fill_table(const float* input, Range pixels, const float* padding,
                                     const float** table) const {
  const WindowAxis across = window_.across();
  const int64_t pixel_stride = window_.strides[2];
  const float** const rows = table + window_.taps() * pixels.size();
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t first = pixel % across.output;
    const int64_t count = std::min(across.output - first, pixels.end - pixel);
    window_.find_input_rows(input, pixel / across.output, rows);
    const float** entries = table + (pixel - pixels.begin);
    for (const float* const row : std::span(rows, static_cast<size_t>(window_.taps_above()))) {
      for (int64_t tap = 0; tap < across.taps; ++tap, entries += pixels.size()) {
        // Only the ends of a run can lie in the padding.
        const auto is_inside = [&](int64_t i) { return row && across.contains(across.position(first + i, tap)); };
        Range inside{0, count};
        while (inside.size() > 0 && !is_inside(inside.begin)) entries[inside.begin++] = padding;
        while (inside.size() > 0 && !is_inside(inside.end - 1)) entries[--inside.end] = padding;
        int64_t offset = across.position(first + inside.begin, tap) * pixel_stride;
        for (int64_t i = inside.begin; i < inside.end; ++i, offset += across.stride * pixel_stride)
          entries[i] = row + offset;
      }
    }
    pixel += count;
  }
}

void IndirectConvolution::run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue) const {
  const GemmShape& shape = tasks_.shape();
  const int64_t group_size = packed_size(cores.simd, shape.depth, shape.cols);
  const auto weights_of = [&](int64_t item) { return operands.weights + item * groups_per_task_ * group_size; };
  tasks_.for_each(cores, weights_of, [&](GemmTasks::Task& task, int worker) {
    auto** const table = cores.scratch<const float*>(worker);
    auto* const padding = reinterpret_cast<float*>(table + table_size());
    std::fill_n(padding, groups_per_task_ * inputs_, 0.0F);
    const int64_t first_group = task.item * groups_per_task_;
    fill_table(operands.input + first_group * inputs_, task.rows, padding, table);
    task.block.taps = window_.taps();
    task.block.depth = inputs_;
    task.block.a_table = table;
    for (int64_t group = first_group; group < first_group + groups_per_task_; ++group) {
      const int64_t channel = group * shape.cols + task.cols.begin;
      task.block.c = {operands.output.data + task.rows.begin * operands.output.stride + channel,
                      operands.output.stride};
      multiply(cores.simd, task.block, epilogue, operands.epilogue.from(task.rows.begin, channel));
      task.block.a_offset += inputs_;
      task.block.b = task.block.b + group_size;
    }
  });
}

void DepthwiseConvolution::run_row(const SimdKernels& simd, const float* const* inputs, const float* weights,
                                   int64_t channels, MutableRows output, const Epilogue& epilogue,
                                   const Operands& operands) const {
  const WindowAxis& across = window_.across();
  simd.depthwise({.inputs = inputs,
                  .kernel_rows = window_.taps_above(),
                  .input_width = across.input,
                  .input_pixel_stride = window_.strides[2],
                  .weights = weights,
                  .weight_stride = channels_,
                  .taps = across.taps,
                  .stride = across.stride,
                  .dilation = across.dilation,
                  .pad = across.pad_begin,
                  .channels = channels,
                  .output_width = across.output,
                  .output = output,
                  .bias = epilogue.addend(0, operands).data,
                  .clamp = epilogue.clamp()});
  epilogue.finish(simd, operands, across.output, channels, output);
}

void DepthwiseConvolution::run(const Cores& cores, const ConvolutionOperands& operands,
                               const Epilogue& epilogue) const {
  const WindowAxis& across = window_.across();
  const int64_t rows = window_.output_rows();
  // Threads share the rows, or the channels where rows are too few to share evenly.
  const int64_t bands = rows >= 3 * int64_t{cores.threads.width()}
                            ? 1
                            : std::clamp<int64_t>(channels_ / (2 * kMaxLanes), 1, 2 * int64_t{cores.threads.width()});
  const int64_t grain = grain_for(across.output * channels_ / bands * window_.taps() / 4);
  cores.threads.for_ranges(bands * rows, grain, [&](int64_t begin, int64_t end, int worker) {
    auto** const inputs = cores.scratch<const float*>(worker);
    for (int64_t index = begin; index < end; ++index) {
      const Range band = part_of(channels_, bands, index / rows, kMaxLanes);
      const int64_t pixel = index % rows * across.output;
      const MutableRows output{operands.output.data + pixel * operands.output.stride + band.begin,
                               operands.output.stride};
      window_.find_input_rows(operands.input + band.begin, index % rows, inputs);
      run_row(cores.simd, inputs, operands.weights.floats() + band.begin, band.size(), output, epilogue,
              operands.epilogue.from(pixel, band.begin));
    }
  });
}

}  // namespace ferrule::cpu
