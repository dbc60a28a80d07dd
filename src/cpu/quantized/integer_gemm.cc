#include "cpu/quantized/integer_gemm.h"

#include <algorithm>
#include <cstring>

#include "core/cancellation.h"
#include "cpu/quantized/integer_schedule.h"

namespace ferrule::cpu {
namespace {

// Sums wrap, which signed arithmetic must not.
int32_t wrapped(int64_t value) { return static_cast<int32_t>(static_cast<uint32_t>(value)); }

void fill_scales(const IntegerOperands& operands, int64_t first, int64_t count, float* scales) {
  for (int64_t i = 0; operands.scales && i < count; ++i)
    scales[i] = operands.scales[(first + i) * operands.scale_step] / operands.divisor;
}

/// Calls `sum(output_stage)` for a block of the result, and then runs what is left of the epilogue on it.
template <class Sum>
void finish_block_of_result(const SimdKernels& simd, const IntegerOperands& operands, Range rows, Range cols,
                            OutputStage output_stage, Sum sum) {
  const int64_t size = output_stage.kind == OutputStage::Kind::kQuants ? 1 : 4;
  output_stage.result =
      static_cast<std::byte*>(output_stage.result) + (rows.begin * output_stage.result_stride + cols.begin) * size;
  if (operands.epilogue == nullptr) return sum(output_stage);
  const Operands here = operands.epilogue_operands.from(rows.begin, cols.begin);
  output_stage.bias = operands.epilogue->addend(0, here).data;
  output_stage.clamp = operands.epilogue->clamp();
  sum(output_stage);
  operands.epilogue->finish(simd, here, rows.size(), cols.size(),
                            {static_cast<float*>(output_stage.result), output_stage.result_stride});
}

// The packed filters of one group are its panels, the sum of each column, each column's zero point, negated, and the
// panels' schedules. Unsigned filters are made signed, along with their zero points.
struct GroupLayout {
  GroupLayout(const SimdKernels& simd, const IntegerConvolution::Sizes& sizes)
      : cols(round_up(sizes.outputs, simd.panel_width)),
        panel_bytes(cols * sizes.padded_depth()),
        schedule_size(simd.integer->pairs_saturate ? kScheduleHead + sizes.padded_depth() / simd.integer->group : 0),
        bytes(round_up(panel_bytes + (2 * cols + cols / simd.panel_width * schedule_size) * int64_t{sizeof(int32_t)},
                       64)) {}

  int64_t cols;
  int64_t panel_bytes;
  int64_t schedule_size;  // Of one panel.
  int64_t bytes;
};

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
  struct Prepared {
    int64_t group = -1;
    int64_t first_row = 0;
  };

  Prepared* prepared;  // What `quants` holds. A thread's next task often has the same rows.
  std::byte* quants;
  int32_t* row_sums;
  int32_t* offsets;
  float* scales;
  uint8_t* windows;
  const uint8_t** input_rows;
  size_t bytes;
};

size_t IntegerConvolution::packed_bytes(const SimdKernels& simd, const Sizes& sizes) {
  return static_cast<size_t>(sizes.groups * GroupLayout(simd, sizes).bytes);
}

void IntegerConvolution::pack(const SimdKernels& simd, const Sizes& sizes, const IntegerFilters& filters,
                              std::byte* packed) {
  const GroupLayout layout(simd, sizes);
  const int64_t width = simd.panel_width;
  const int64_t run = simd.integer->group;
  const uint8_t to_signed = filters.is_signed ? 0 : 128;
  std::memset(packed, 0, packed_bytes(simd, sizes));
  for (int64_t group = 0; group < sizes.groups; ++group, packed += layout.bytes) {
    auto* const sums = reinterpret_cast<int32_t*>(packed + layout.panel_bytes);
    for (int64_t first = 0; first < sizes.outputs; first += width) {
      check_cancellation();
      const int64_t count = std::min(width, sizes.outputs - first);
      const uint8_t* const source = filters.data + (group * sizes.outputs + first) * filters.output_stride;
      auto* target = reinterpret_cast<int8_t*>(packed) + first * sizes.padded_depth();
      for (int64_t tap = 0, k = 0; tap < sizes.taps; ++tap) {
        for (int64_t input = 0; input < sizes.inputs; ++input) {
          const uint8_t* byte = source + input * filters.input_stride + tap;
          for (int64_t col = 0; col < count; ++col, byte += filters.output_stride) {
            const int8_t weight = target[col * run + k] = static_cast<int8_t>(*byte ^ to_signed);
            sums[first + col] = wrapped(int64_t{sums[first + col]} + weight);
          }
          if (++k < run) continue;
          k = 0;
          target += run * width;
        }
      }
      if (layout.schedule_size == 0) continue;
      write_schedule(reinterpret_cast<int8_t*>(packed) + first * sizes.padded_depth(), width,
                     std::span(sums + 2 * layout.cols + first / width * layout.schedule_size, layout.schedule_size));
    }
    for (int64_t col = 0; col < sizes.outputs; ++col)
      sums[layout.cols + col] = to_signed - filters.zeros[group * sizes.outputs + col];
  }
}

IntegerConvolution::IntegerConvolution(const SimdKernels& simd, const ImageWindow& window, const Sizes& sizes,
                                       bool has_zero_points, int threads)
    : window_(window),
      sizes_(sizes),
      has_zero_points_(has_zero_points),
      row_stride_(plain_row_stride(window)),
      tasks_(simd, {sizes.groups, window.output_pixels(), sizes.outputs, sizes.padded_depth()}, threads),
      scratch_bytes_(lay_out(simd, nullptr).bytes) {}

// Windows are gathered this many at a time, so that they are still in the cache when they are prepared.
constexpr int64_t kWindowsAtOnce = 16;
// Short runs are copied as this many bytes, which may spill into the next window or past the last.
constexpr int64_t kSpill = 32;

IntegerConvolution::Scratch IntegerConvolution::lay_out(const SimdKernels& simd, std::byte* memory) const {
  Carver carver(memory);
  return {carver.take<Scratch::Prepared>(1),
          carver.take<std::byte>(tasks_.max_rows() * sizes_.padded_depth() * simd.integer->quant_bytes),
          carver.take<int32_t>(tasks_.max_rows()),
          carver.take<int32_t>(tasks_.max_cols(simd)),
          carver.take<float>(tasks_.max_cols(simd)),
          carver.take<uint8_t>(row_stride_ ? 0 : kWindowsAtOnce * sizes_.depth() + kSpill),
          carver.take<const uint8_t*>(window_.taps_above()),
          carver.bytes()};
}

void IntegerConvolution::gather(const uint8_t* input, uint8_t padding, Range pixels, const Scratch& scratch) const {
  const WindowAxis across = window_.across();
  const int64_t inputs = sizes_.inputs;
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
          row&& across.contains(column) ? std::memcpy(target + tap * inputs, row + column * pixel_stride, inputs)
                                        : std::memset(target + tap * inputs, padding, inputs);
        }
      }
      target += run;
    }
  }
}

void IntegerConvolution::prepare(const SimdKernels& simd, const IntegerOperands& operands, const GemmTasks::Task& task,
                                 const Scratch& scratch) const {
  if (scratch.prepared->group == task.item && scratch.prepared->first_row == task.rows.begin) return;
  *scratch.prepared = {task.item, task.rows.begin};
  const uint8_t* const input = operands.input + task.item * sizes_.inputs;
  const auto prepare_rows = [&](const uint8_t* bytes, int64_t stride, int64_t first, int64_t count) {
    simd.integer->prepare(bytes, stride, count, sizes_.depth(), operands.is_signed, sizes_.padded_depth(),
                          scratch.quants + first * sizes_.padded_depth() * simd.integer->quant_bytes,
                          has_zero_points_ ? scratch.row_sums + first : nullptr);
  };
  if (row_stride_) return prepare_rows(input + task.rows.begin * *row_stride_, *row_stride_, 0, task.rows.size());
  for (int64_t first = task.rows.begin; first < task.rows.end; first += kWindowsAtOnce) {
    const Range pixels{first, std::min(first + kWindowsAtOnce, task.rows.end)};
    gather(input, static_cast<uint8_t>(operands.input_zero), pixels, scratch);
    prepare_rows(scratch.windows, sizes_.depth(), first - task.rows.begin, pixels.size());
  }
}

// With zero points x0 and w0, sum((x - x0) * (w - w0)) is sum(x * w) - w0 * sum(x) - x0 * (sum(w) - depth * w0).
void IntegerConvolution::run(const Cores& cores, const IntegerOperands& operands) const {
  const SimdKernels& simd = cores.simd;
  const GroupLayout layout(simd, sizes_);
  const int64_t input_zero = operands.input_zero + (operands.is_signed ? 128 : 0) - simd.integer->quant_offset;
  for (int worker = 0; worker < cores.threads.width(); ++worker)
    std::construct_at(cores.scratch<Scratch::Prepared>(worker));
  const auto panels_of = [&](int64_t group) {
    return Weights(operands.weights, WeightFormat::kInt8) + group * layout.bytes;
  };
  tasks_.for_each(cores, panels_of, [&](GemmTasks::Task& task, int worker) {
    const Scratch scratch = lay_out(simd, cores.scratch<std::byte>(worker));
    prepare(simd, operands, task, scratch);
    const Range channels{task.item * sizes_.outputs + task.cols.begin, task.item * sizes_.outputs + task.cols.end};
    const int32_t* const sums =
        static_cast<const int32_t*>((panels_of(task.item) + layout.panel_bytes).data) + task.cols.begin;
    const int32_t* const schedule =
        sums - task.cols.begin + 2 * layout.cols + task.cols.begin / simd.panel_width * layout.schedule_size;
    OutputStage output_stage = operands.output_stage;
    output_stage.offsets = scratch.offsets;
    output_stage.scales = scratch.scales;
    output_stage.row_sums = has_zero_points_ ? scratch.row_sums : nullptr;
    output_stage.row_factors = sums + layout.cols;
    for (int64_t i = 0; i < channels.size(); ++i) {
      scratch.offsets[i] = wrapped(operands.bias[channels.begin + i] -
                                   input_zero * (sums[i] + sizes_.depth() * output_stage.row_factors[i]));
    }
    fill_scales(operands, channels.begin, channels.size(), scratch.scales);
    finish_block_of_result(simd, operands, task.rows, channels, output_stage, [&](const OutputStage& here) {
      simd.integer->gemm({task.rows.size(), channels.size(), sizes_.padded_depth(), scratch.quants,
                          static_cast<const int8_t*>(task.block.b.data), task.block.next_b, here,
                          layout.schedule_size > 0 ? schedule : nullptr});
    });
  });
}

struct IntegerDepthwise::Scratch {
  const uint8_t** held;  // For each row of the ring, the input row that it has.
  const uint8_t** wanted;
  const float** under_window;
  float* ring;
  float* sums;
  int32_t* offsets;
  float* scales;
  size_t bytes;
};

void IntegerDepthwise::pack(int64_t channels, int64_t taps, const IntegerFilters& filters, std::byte* packed) {
  auto* target = reinterpret_cast<float*>(packed);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t channel = 0; channel < channels; ++channel)
      *target++ = static_cast<float>(filters.centered(channel, 0, tap));
  }
}

IntegerDepthwise::IntegerDepthwise(const SimdKernels& simd, const ImageWindow& window, int64_t channels)
    : window_(window),
      channels_(channels),
      depthwise_(window.with_pixel_stride(channels), channels),
      scratch_bytes_(lay_out(simd, nullptr).bytes) {}

IntegerDepthwise::Scratch IntegerDepthwise::lay_out(const SimdKernels& simd, std::byte* memory) const {
  const int64_t rows = window_.taps_above();
  const int64_t padded = round_up(channels_, simd.panel_width);
  Carver carver(memory);
  return {carver.take<const uint8_t*>(rows),
          carver.take<const uint8_t*>(rows),
          carver.take<const float*>(rows),
          carver.take<float>(rows * window_.across().input * channels_),
          carver.take<float>(window_.across().output * channels_ + padded),
          carver.take<int32_t>(padded),
          carver.take<float>(padded),
          carver.bytes()};
}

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

void IntegerDepthwise::run(const Cores& cores, const IntegerOperands& operands) const {
  const SimdKernels& simd = cores.simd;
  const int64_t width = window_.across().output;
  for (int worker = 0; worker < cores.threads.width(); ++worker)
    std::fill_n(cores.scratch<const uint8_t*>(worker), window_.taps_above(), nullptr);
  const Epilogue nothing;
  // Each range begins by widening rows that the one before has had too.
  constexpr int64_t kLeastRows = 3;
  const int64_t grain = std::max(kLeastRows, grain_for(width * channels_ * window_.taps() / 4));
  cores.threads.for_ranges(window_.output_rows(), grain, [&](int64_t begin, int64_t end, int worker) {
    const Scratch scratch = lay_out(simd, cores.scratch<std::byte>(worker));
    std::copy_n(operands.bias, channels_, scratch.offsets);
    fill_scales(operands, 0, channels_, scratch.scales);
    OutputStage output_stage = operands.output_stage;
    output_stage.offsets = scratch.offsets;
    output_stage.scales = scratch.scales;
    for (int64_t row = begin; row < end; ++row) {
      widen_rows(simd, operands, row, scratch);
      depthwise_.run_row(simd, scratch.under_window, static_cast<const float*>(operands.weights), channels_,
                         {scratch.sums, channels_}, nothing, {});
      finish_block_of_result(
          simd, operands, {row * width, (row + 1) * width}, {0, channels_}, output_stage,
          [&](const OutputStage& here) { simd.integer->finish({scratch.sums, channels_}, width, channels_, here); });
    }
  });
}

}  // namespace ferrule::cpu
