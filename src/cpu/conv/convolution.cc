#include "cpu/conv/convolution.h"

#include <algorithm>

namespace ferrule::cpu {

namespace {

int64_t groups_per_table(int64_t groups, int64_t inputs) {
  constexpr int64_t kChannelsPerTable = 128;
  int64_t count = std::clamp<int64_t>(kChannelsPerTable / inputs, 1, groups);
  while (groups % count != 0) --count;
  return count;
}

}  // namespace

IndirectConvolution::IndirectConvolution(const ImageWindow& window, int64_t groups, const PackedMatrix& weights,
                                         int threads)
    : window_(window),
      inputs_(weights.depth / window.taps()),
      groups_per_table_(weights.kernel->left ? 1 : groups_per_table(groups, inputs_)),
      gemm_(weights, window.output_pixels(), threads,
            {.size = groups, .is_side_by_side = true, .items_per_table = groups_per_table_}) {}

// The table, and after it the rows under one window.
size_t IndirectConvolution::table_size() const {
  return static_cast<size_t>(window_.taps() * gemm_.rows_per_read() + window_.taps_above());
}

size_t IndirectConvolution::scratch_bytes() const {
  return gemm_.scratch_bytes() + table_size() * sizeof(float*) +
         static_cast<size_t>(groups_per_table_ * inputs_) * sizeof(float);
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

void IndirectConvolution::run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue,
                              std::byte* shared) const {
  const auto windows = [&](int64_t group, Range pixels, std::byte* spare) {
    auto** const table = reinterpret_cast<const float**>(spare);
    auto* const padding = reinterpret_cast<float*>(table + table_size());
    std::fill_n(padding, groups_per_table_ * inputs_, 0.0F);
    fill_table(operands.input + group * inputs_, pixels, padding, table);
    return LeftRows{.taps = window_.taps(), .table = table, .padding = padding};
  };
  const PackedMatrix weights = gemm_.layout().at(operands.weights);
  gemm_.run(
      cores, windows, [&](int64_t group) { return weights.item(group); },
      {operands.output, epilogue, operands.epilogue}, shared);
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
      run_row(cores.simd, inputs, static_cast<const float*>(operands.weights) + band.begin, band.size(), output,
              epilogue, operands.epilogue.from(pixel, band.begin));
    }
  });
}

}  // namespace ferrule::cpu
