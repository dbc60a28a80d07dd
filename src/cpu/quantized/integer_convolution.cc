#include "cpu/quantized/integer_convolution.h"

#include <algorithm>
#include <cstring>

namespace ferrule::cpu {
namespace {

// Short runs are copied as this many bytes, which may spill into the next window or past the last.
constexpr int64_t kSpill = 32;

std::optional<int64_t> plain_row_stride(const ImageWindow& window) {
  const int64_t stride = window.strides[2];
  int64_t span = stride;
  for (int axis = 2; axis >= 0; --axis) {
    const WindowAxis& along = window.axes[axis];
    if (along.taps != 1 || along.stride != 1 || along.pad_begin != 0 || along.output != along.input)
      return std::nullopt;
    if (along.input > 1 && window.strides[axis] != span) return std::nullopt;
    span *= along.input;
  }
  return window.batch == 1 || window.batch_stride == span ? std::optional(stride) : std::nullopt;
}

}  // namespace

struct IntegerConvolution::Scratch {
  uint8_t* windows;
  const uint8_t** input_rows;
  size_t bytes;
};

IntegerConvolution::IntegerConvolution(const ImageWindow& window, int64_t groups, const PackedMatrix& weights,
                                       int threads)
    : window_(window),
      inputs_(weights.depth / window.taps()),
      row_stride_(plain_row_stride(window)),
      gemm_(weights, window.output_pixels(), threads, {.size = groups, .is_side_by_side = true}) {}

IntegerConvolution::Scratch IntegerConvolution::carve(std::byte* memory) const {
  Carver carver(memory);
  return {carver.take<uint8_t>(row_stride_ ? 0 : gemm_.rows_per_read() * gemm_.layout().depth + kSpill),
          carver.take<const uint8_t*>(window_.taps_above()), carver.bytes()};
}

size_t IntegerConvolution::scratch_bytes() const { return gemm_.scratch_bytes() + carve(nullptr).bytes; }

void IntegerConvolution::gather(const uint8_t* input, uint8_t padding, Range pixels, const Scratch& scratch) const {
  const WindowAxis across = window_.across();
  const int64_t inputs = inputs_;
  const int64_t pixel_stride = window_.strides[2];
  const int64_t run = across.taps * inputs;
  const bool is_one_run = across.dilation == 1 && pixel_stride == inputs;
  uint8_t* target = scratch.windows;
  for (int64_t pixel = pixels.begin, x = pixel % across.output; pixel < pixels.end;
       ++pixel, x = x + 1 < across.output ? x + 1 : 0) {
    if (pixel == pixels.begin || x == 0) window_.find_input_rows(input, pixel / across.output, scratch.input_rows);
    const int64_t first = across.position(x, 0);
    const int64_t left_in_row = is_one_run && first >= 0 ? (across.input - first) * inputs : 0;
    for (const uint8_t* const row : std::span(scratch.input_rows, window_.taps_above())) {
      if (row && run <= kSpill && left_in_row >= kSpill) {
        std::memcpy(target, row + first * inputs, kSpill);
      } else if (is_one_run && run <= kSpill) {
        // A call of memcpy would cost more than these few bytes.
        const auto readable = static_cast<uint64_t>(row ? across.input * inputs : 0);
        for (int64_t i = 0, offset = first * inputs; i < run; ++i, ++offset)
          target[i] = static_cast<uint64_t>(offset) < readable ? row[offset] : padding;
      } else if (row && left_in_row >= run) {
        std::memcpy(target, row + first * inputs, run);
      } else {
        for (int64_t tap = 0; tap < across.taps; ++tap) {
          const int64_t column = across.position(x, tap);
          if (row && across.contains(column)) {
            std::memcpy(target + tap * inputs, row + column * pixel_stride, inputs);
          } else {
            std::memset(target + tap * inputs, padding, inputs);
          }
        }
      }
      target += run;
    }
  }
}

void IntegerConvolution::run(const Cores& cores, const IntegerOperands& operands, GemmOutput output) const {
  const auto windows = [&](int64_t group, Range pixels, std::byte* spare) -> LeftRows {
    const uint8_t* const input = operands.input + group * inputs_;
    if (row_stride_)
      return {.data = input + pixels.begin * *row_stride_, .stride = *row_stride_, .is_signed = operands.is_signed};
    const Scratch scratch = carve(spare);
    gather(input, static_cast<uint8_t>(operands.input_zero), pixels, scratch);
    return {.data = scratch.windows, .stride = gemm_.layout().depth, .is_signed = operands.is_signed};
  };
  const PackedMatrix weights = gemm_.layout().at(operands.weights);
  output.output_stage.input_zero = operands.input_zero + (operands.is_signed ? 128 : 0);
  gemm_.run(cores, windows, [&](int64_t group) { return weights.item(group); }, output, operands.shared);
}

struct IntegerDepthwise::Scratch {
  const uint8_t** held;  // For each row of the ring, the input row that it has.
  const uint8_t** wanted;
  const float** under_window;
  float* ring;
  float* sums;
  size_t bytes;
};

void IntegerDepthwise::pack(const ByteColumns& filters, int64_t channels, std::byte* packed) {
  auto* target = reinterpret_cast<float*>(packed);
  for (int64_t tap = 0; tap < filters.taps; ++tap) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint8_t byte = filters.data[channel * filters.column_stride + tap];
      *target++ = static_cast<float>((filters.is_signed ? static_cast<int8_t>(byte) : byte) - filters.zeros[channel]);
    }
  }
}

IntegerDepthwise::IntegerDepthwise(const ImageWindow& window, int64_t channels)
    : window_(window), channels_(channels), depthwise_(window.with_pixel_stride(channels), channels) {}

IntegerDepthwise::Scratch IntegerDepthwise::carve(std::byte* memory) const {
  const int64_t rows = window_.taps_above();
  Carver carver(memory);
  return {carver.take<const uint8_t*>(rows),
          carver.take<const uint8_t*>(rows),
          carver.take<const float*>(rows),
          carver.take<float>(rows * window_.across().input * channels_),
          carver.take<float>(window_.across().output * channels_ + kMaxLanes),
          carver.bytes()};
}

size_t IntegerDepthwise::scratch_bytes() const { return carve(nullptr).bytes; }

void IntegerDepthwise::widen_rows(const SimdKernels& simd, const IntegerOperands& operands, int64_t output_row,
                                  const Scratch& scratch) const {
  const int64_t width = window_.across().input;
  const std::span held(scratch.held, window_.taps_above());
  const std::span wanted(scratch.wanted, held.size());
  window_.find_input_rows(operands.input, output_row, wanted.data());
  for (size_t tap = 0; tap < wanted.size(); ++tap) {
    scratch.under_window[tap] = nullptr;
    if (wanted[tap] == nullptr) continue;
    auto slot = std::ranges::find(held, wanted[tap]);
    const bool is_new = slot == held.end();
    if (is_new)
      slot =
          std::ranges::find_if(held, [&](const uint8_t* row) { return !row || std::ranges::count(wanted, row) == 0; });
    float* const floats = scratch.ring + (slot - held.begin()) * width * channels_;
    scratch.under_window[tap] = floats;
    if (!is_new) continue;
    *slot = wanted[tap];
    const int64_t pixels_in_run = window_.strides[2] == channels_ ? width : 1;
    for (int64_t x = 0; x < width; x += pixels_in_run) {
      simd.dequantize(wanted[tap] + x * window_.strides[2], pixels_in_run * channels_,
                      {1, operands.input_zero, operands.is_signed}, floats + x * channels_);
    }
  }
}

void IntegerDepthwise::run(const Cores& cores, const IntegerOperands& operands, const GemmOutput& output) const {
  const SimdKernels& simd = cores.simd;
  const int64_t width = window_.across().output;
  for (int worker = 0; worker < cores.threads.width(); ++worker)
    std::fill_n(cores.scratch<const uint8_t*>(worker), window_.taps_above(), nullptr);
  const Epilogue nothing;
  // Each range begins by widening rows that the one before has had too.
  constexpr int64_t kLeastRows = 3;
  const int64_t grain = std::max(kLeastRows, grain_for(width * channels_ * window_.taps() / 4));
  cores.threads.for_ranges(window_.output_rows(), grain, [&](int64_t begin, int64_t end, int worker) {
    const Scratch scratch = carve(cores.scratch<std::byte>(worker));
    GemmBlock block;
    for (int64_t row = begin; row < end; ++row) {
      widen_rows(simd, operands, row, scratch);
      depthwise_.run_row(simd, scratch.under_window, static_cast<const float*>(operands.weights), channels_,
                         {scratch.sums, channels_}, nothing, {});
      output.write(simd, {row * width, (row + 1) * width}, {0, channels_}, block,
                   [&](const GemmBlock& place) { simd.finish_sums({scratch.sums, channels_}, channels_, place); });
    }
  });
}

}  // namespace ferrule::cpu
