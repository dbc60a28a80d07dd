// Products with weights that are quantized in blocks, and that stay so in memory.
#pragma once

#include "cpu/common/integer_kernels.h"
#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {

/// The panels of a matrix, one after the other in each array.
struct BlockQuantizedWeights {
  BlockQuantizedPanel first;
  int64_t depth = 0;
  int64_t cols = 0;

  int64_t blocks() const { return ceil_div(depth, first.block_size); }
  int64_t padded_depth() const { return blocks() * first.block_size; }
  int64_t words_in_column() const { return padded_depth() * first.bits / 32; }
  int64_t byte_size() const { return cols * (4 * words_in_column() + blocks() * (first.zeros ? 6 : 4)); }
  /// The panel that starts at a column.
  BlockQuantizedPanel panel_at(int64_t col) const {
    return {first.bits, first.block_size, first.words + col * words_in_column(), first.scales + col * blocks(),
            first.zeros ? first.zeros + col * blocks() : nullptr};
  }
};

class BlockQuantizedGemm {
 public:
  /// With `rounds_activations`, for which the weights must have 4 bits, blocks of `a` are made bytes.
  BlockQuantizedGemm(const SimdKernels& simd, const BlockQuantizedWeights& weights, int64_t rows,
                     bool rounds_activations, int threads);

  double flops() const { return tasks_.shape().flops(); }
  size_t scratch_bytes() const;
  /// Of the memory that the threads share.
  size_t shared_bytes() const;
  /// Whether the rows of `a` must be padded with zeros to whole blocks.
  bool reads_whole_blocks() const { return method_ != Method::kWidenPanels; }
  Epilogue::Registers registers() const {
    return reads_whole_blocks() ? Epilogue::Registers::kNothing : Epilogue::Registers::kScaleAndAddends;
  }

  void run(const Cores& cores, Rows a, std::byte* shared, MutableRows c, const Epilogue& epilogue,
           const Operands& operands) const;

 private:
  enum class Method : uint8_t {
    kWidenInRegisters,  ///< For a few rows.
    kWidenPanels,       ///< Into the cache, for many rows to use.
    kMultiplyBytes,
  };

  BlockQuantizedRows carve_rows(Carver& carver) const;
  void multiply_panel(const SimdKernels& simd, Rows a, const BlockQuantizedRows& bytes, Range rows, int64_t col,
                      MutableRows c) const;

  BlockQuantizedWeights weights_;
  GemmTasks tasks_;
  int64_t panel_width_;
  Method method_;
};

}  // namespace ferrule::cpu
