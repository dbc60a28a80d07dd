// Weights that are quantized in blocks: `w = (quant - zero) * scale`, with a scale and a zero point for each block.
#pragma once

#include "core/integer_math.h"
#include "ops/contrib/families.h"

namespace ferrule {

inline bool is_block_quantized_gemm(const Operation& operation) {
  return operation.domain == kMicrosoftDomain && operation.op_type == "MatMulNBits";
}

inline bool is_block_quantized_gather(const Operation& operation) {
  return operation.domain == kMicrosoftDomain && operation.op_type == "GatherBlockQuantized";
}

struct BlockQuantizedGatherAttributes {
  void read(AttributeReader& read) { read("gather_axis", axis); }

  int64_t axis = 0;
};

/// Quantized values of 2, 4 or 8 bits that are packed into bytes, the first in the lowest bits.
inline int quant_at(const uint8_t* bytes, int64_t index, int bits) {
  return (bytes[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
}
/// The quantized value's bits must be 0 before.
inline void set_quant(uint8_t* bytes, int64_t index, int bits, int quant) {
  bytes[index * bits / 8] |= static_cast<uint8_t>(quant << (index * bits % 8));
}

/// The layout of the weights of MatMulNBits. Each of their arrays has a row for each column of the GEMM.
struct BlockQuantizedMatrix {
  enum Input : uint8_t { kActivations, kQuants, kScales, kZeros, kBlockIndices, kBias };
  /// The `accuracy_level` that lets the activations be rounded to bytes.
  static constexpr int64_t kByteAccuracy = 4;

  static constexpr const char* kAttributeNames = "K N accuracy_level bits block_size";

  /// Throws if the attributes are not valid.
  static BlockQuantizedMatrix of(const Attributes& attributes);
  Attributes attributes() const {
    return {{"K", depth},
            {"N", cols},
            {"bits", int64_t{bits}},
            {"block_size", block_size},
            {"accuracy_level", accuracy_level}};
  }

  int64_t blocks() const { return ceil_div(depth, block_size); }
  int64_t padded_depth() const { return blocks() * block_size; }
  /// Of one row of the quantized values, and of packed zero points.
  int64_t quant_bytes() const { return padded_depth() * bits / 8; }
  int64_t zero_bytes() const { return ceil_div(blocks() * bits, 8); }
  /// The zero point where none is given.
  int middle() const { return 1 << (bits - 1); }

  /// The last two may be null. Floats have been widened.
  struct Arrays {
    const Tensor* quants;
    const Tensor* scales;
    const Tensor* zeros;
    const Tensor* block_indices;
  };
  void dequantize_column(const Arrays& arrays, int64_t col, std::span<float> weights) const;

  int64_t depth = 0;
  int64_t cols = 0;
  int bits = 4;
  int64_t block_size = 0;
  int64_t accuracy_level = 0;
};

/// The table of GatherBlockQuantized. One of bytes has its quantized values packed along the last axis.
struct BlockQuantizedTable {
  enum Input : uint8_t { kTable, kIndices, kTableScales, kTableZeros };

  BlockQuantizedTable(const Attributes& attributes, DataType type, size_t rank);

  int64_t quants_in_element() const { return 8 / bits; }

  int bits;
  int64_t block_size;
  int gather_axis;
  int block_axis;
};

}  // namespace ferrule
