#include "cpu/quantized/block_quantized_gemm.h"

#include <algorithm>

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {
namespace {

// Sums of 16 bits hold no more products. Smaller blocks also round less.
constexpr int64_t kLargestRowBlock = 32;

}  // namespace

BlockQuantizedGemm::BlockQuantizedGemm(const SimdKernels& simd, const BlockQuantizedWeights& weights, int64_t rows,
                                       bool rounds_activations, int threads)
    : weights_(weights),
      tasks_(simd, {.rows = rows, .cols = weights.cols, .depth = weights.depth}, threads),
      panel_width_(simd.panel_width),
      method_(rows > kMostBlockQuantizedRows ? Method::kWidenPanels : Method::kWidenInRegisters) {
  if (rounds_activations) method_ = Method::kMultiplyBytes;
}

size_t BlockQuantizedGemm::scratch_bytes() const {
  const int64_t rows = method_ == Method::kWidenPanels ? weights_.padded_depth() : tasks_.max_rows();
  return static_cast<size_t>(rows * panel_width_) * sizeof(float);
}

BlockQuantizedRows BlockQuantizedGemm::carve_rows(Carver& carver) const {
  const int64_t block_size = std::min(weights_.first.block_size, kLargestRowBlock);
  const int64_t count = method_ == Method::kMultiplyBytes ? tasks_.shape().rows * weights_.padded_depth() : 0;
  return {carver.take<int8_t>(count), carver.take<float>(count / block_size), carver.take<float>(count / block_size),
          weights_.padded_depth(), block_size};
}

size_t BlockQuantizedGemm::shared_bytes() const {
  Carver counter(nullptr);
  carve_rows(counter);
  return counter.bytes();
}

void BlockQuantizedGemm::multiply_panel(const SimdKernels& simd, Rows a, const BlockQuantizedRows& bytes, Range rows,
                                        int64_t col, MutableRows c) const {
  if (method_ == Method::kMultiplyBytes)
    return simd.integer->multiply_nibbles(bytes, rows.begin, rows.size(), weights_.panel_at(col), c);
  simd.multiply_block_quantized({a.data + rows.begin * a.stride, a.stride}, rows.size(), weights_.padded_depth(),
                                weights_.panel_at(col), c);
}

void BlockQuantizedGemm::run(const Cores& cores, Rows a, std::byte* shared, MutableRows c, const Epilogue& epilogue,
                             const Operands& operands) const {
  const SimdKernels& simd = cores.simd;
  Carver carver(shared);
  const BlockQuantizedRows bytes = carve_rows(carver);
  if (method_ == Method::kMultiplyBytes) {
    cores.threads.for_ranges(tasks_.shape().rows, grain_for(bytes.depth), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) simd.integer->quantize_blocks(a.data + row * a.stride, row, bytes);
    });
  }
  tasks_.for_each(cores, [&](const GemmTasks::Task& task, int worker) {
    const int64_t rows = task.rows.size();
    float* const results = c.data + task.rows.begin * c.stride;
    float* const spare = cores.scratch(worker);
    for (int64_t col = task.cols.begin; col < task.cols.end; col += panel_width_) {
      const int64_t cols = std::min(panel_width_, task.cols.end - col);
      const MutableRows target{results + col, c.stride};
      if (method_ == Method::kWidenPanels) {
        simd.dequantize_panel(weights_.panel_at(col), round_up(weights_.depth, 16), spare);
        const Operands from_here = operands.from(task.rows.begin, col);
        multiply(simd, {.rows = rows,
                        .cols = cols,
                        .depth = weights_.depth,
                        .a = {a.data + task.rows.begin * a.stride, a.stride},
                        .b = spare,
                        .panel_stride = weights_.depth * panel_width_,
                        .c = target,
                        .scale = epilogue.scale(),
                        .addends = {epilogue.addend(0, from_here), epilogue.addend(1, from_here)},
                        .clamp = epilogue.clamp()});
      } else if (cols == panel_width_) {
        multiply_panel(simd, a, bytes, task.rows, col, target);
      } else {
        multiply_panel(simd, a, bytes, task.rows, col, {spare, panel_width_});
        copy_rows(simd, {spare, panel_width_}, rows, cols, target);
      }
    }
    epilogue.finish(simd, operands.from(task.rows.begin, task.cols.begin), rows, task.cols.size(),
                    {results + task.cols.begin, c.stride});
  });
}

}  // namespace ferrule::cpu
