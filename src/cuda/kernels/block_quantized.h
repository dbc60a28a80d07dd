// Weights that are quantized in blocks, as ONNX stores them for MatMulNBits and GatherBlockQuantized.
#pragma once

#include "cuda/kernels/block.h"
#include "cuda/kernels/fallbacks.h"

namespace ferrule::cuda {

/// Each row of weights is `(quant - zero) * scale`. All arrays are dense.
struct QuantizedRows {
  int64_t depth = 0;
  int64_t blocks = 0;
  int block_shift = 0;  ///< A block has 2 to this power of weights.
  int bits = 0;
  int stored_bits = 0;  ///< ONNX's 4-bit types have a byte for each element.
  int sign_bit = 0;     ///< Flipping it makes signed values start at 0.
  int64_t quant_bytes = 0;
  int64_t zero_bytes = 0;
  float usual_zero = 0;
  Array quants;
  Array scales;
  Array zeros;  ///< Packed as the quants are, or floats, or omitted.

  FERRULE_ON_ANY_DEVICE float decode(uint32_t code) const {
    return static_cast<float>((code ^ static_cast<uint32_t>(sign_bit)) & ((1U << bits) - 1));
  }
  FERRULE_ON_ANY_DEVICE float packed_at(const Array& array, int64_t start, int64_t index) const {
    return decode(array.at<uint8_t>(start + index * stored_bits / 8) >> (index * stored_bits % 8));
  }
  FERRULE_ON_ANY_DEVICE float scale(int64_t row, int64_t block) const { return scales.real(row * blocks + block); }
  FERRULE_ON_ANY_DEVICE float zero(int64_t row, int64_t block) const {
    if (zeros.data == nullptr) return usual_zero;
    return zeros.type == quants.type ? packed_at(zeros, row * zero_bytes, block) : zeros.real(row * blocks + block);
  }
  FERRULE_ON_ANY_DEVICE float weight(int64_t row, int64_t index) const {
    const int64_t block = index >> block_shift;
    return (packed_at(quants, row * quant_bytes, index) - zero(row, block)) * scale(row, block);
  }
};

/// Writes the rows that `indices` picks, or without those all of them.
struct Dequantize {
  QuantizedRows weights;
  int64_t table_rows = 0;
  int64_t result_rows = 0;
  Array indices;
  Array result;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return result_rows * weights.depth; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    int64_t row = index / weights.depth;
    if (indices.data) row = indices.load<int64_t>(row);
    if (fault.admits(row, table_rows)) result.set_real(index, weights.weight(row, index % weights.depth));
  }
};

/// A GEMM of few rows, which is bound by reading the weights. A warp reads those of one column, 32 bits to a thread,
/// once for up to four rows.
struct QuantizedGemv {
  static constexpr int kLanes = kFewLanes;

  QuantizedRows weights;
  int64_t activation_rows = 0;
  int64_t cols = 0;
  Activation activation = Activation::kNone;
  Array activations;  ///< This and the result are dense.
  EpilogueOperands addends;
  Array result;

  FERRULE_ON_ANY_DEVICE int64_t row_groups() const { return (activation_rows + Quad::kSize - 1) / Quad::kSize; }
  FERRULE_ON_ANY_DEVICE int64_t rows() const { return cols * row_groups(); }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t task, const Block& block) const {
    const int64_t col = task / row_groups();
    const int64_t first_row = task % row_groups() * Quad::kSize;
    const int64_t own_rows = smaller<int64_t>(Quad::kSize, activation_rows - first_row);
    const int in_word = 32 / weights.bits;
    const auto sums_of_word = [&](int64_t word) {
      const int64_t first = word * in_word;
      const float zero = weights.zero(col, first >> weights.block_shift);
      const float scale = weights.scale(col, first >> weights.block_shift);
      uint32_t codes = weights.quants.at<uint32_t>(col * weights.quant_bytes / 4 + word);
      Quad sums{};
      for (int64_t k = first; k < smaller(first + in_word, weights.depth); ++k, codes >>= weights.bits) {
        const float weight = (weights.decode(codes) - zero) * scale;
        FERRULE_UNROLL
        for (int i = 0; i < Quad::kSize; ++i) {
          if (i < own_rows) sums.values[i] += weight * activations.real((first_row + i) * weights.depth + k);
        }
      }
      return sums;
    };
    const Quad sums = block.reduce((weights.depth + in_word - 1) / in_word, Quad{}, sums_of_word, [](Quad a, Quad b) {
      a.add_scaled(b, 1);
      return a;
    });
    block.for_each(1, [&](int64_t) {
      FERRULE_UNROLL
      for (int i = 0; i < Quad::kSize; ++i) {
        if (i < own_rows)
          finish(sums.values[i], activation, addends, result.data, result.type, (first_row + i) * cols + col, col);
      }
    });
  }
};

}  // namespace ferrule::cuda
