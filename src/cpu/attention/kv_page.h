#pragma once

#include "cpu/gemm/gemm_kernel.h"
#include "ferrule/data_type.h"

namespace ferrule::cpu {

/// What one KV head of one layer has of a page. Keys and values lie as the right operands of their GEMMs, so nothing is
/// packed when they are read. In int8, each token has a scale for its key and one for its value.
class KvPageLayout {
 public:
  /// A matrix in a page, and the factors of its tokens, which are null unless it is of int8.
  struct Operand {
    PackedMatrix matrix;
    const float* scales;
  };

  KvPageLayout(const SimdKernels& simd, int64_t depth, int64_t value_depth, DataType type);

  int64_t byte_size() const { return scales_offset_ + scale_bytes_; }
  const std::byte* start_of_values(const std::byte* page) const { return page + values_offset_; }
  /// The room that `store`, `keys` and `values` need.
  int64_t spare_floats() const;

  void store(std::byte* page, int64_t token, const float* key, const float* value, float* spare) const;
  /// [depth][tokens], and [tokens][value depth].
  Operand keys(const std::byte* page, int64_t tokens, float* spare) const;
  Operand values(const std::byte* page, int64_t tokens, float* spare) const;

 private:
  const void* encoded(const float* x, int64_t count, float* scale, float* spare) const;
  PackedMatrix readable(const PackedMatrix& layout, const std::byte* stored, float* spare) const;

  const SimdKernels* simd_;
  DataType type_;
  PackedMatrix keys_;
  PackedMatrix values_;
  int64_t values_offset_;
  int64_t scales_offset_;
  int64_t scale_bytes_;
};

}  // namespace ferrule::cpu
