// The output stage of integer GEMMs and convolutions.
#pragma once

#include "cpu/common/simd/bytes.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu::FERRULE_ISA {

/// With zero points x0 and w0, sum((x - x0) * (w - w0)) is sum(x * w) - w0 * sum(x) - x0 * sum(w - w0).
/// The arrays start at the first column and the first row of the sums, and the columns are padded to whole vectors.
struct ZeroPointTerms {
  int32_t input_zero = 0;
  const int32_t* column_sums = nullptr;
  const int32_t* negated_zeros = nullptr;
  const std::byte* row_sums = nullptr;  ///< Null unless the weights have zero points.
  int64_t row_sum_stride = 0;           ///< In bytes.
};

HWY_INLINE Ints load_sums(const int32_t* source) { return hn::LoadU(kIntegers, source); }
HWY_INLINE Ints load_sums(const float* source) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  // Highway would add four instructions, for floats that are out of range.
  decltype(Ints().raw) sums;
  asm("vcvttps2dq %1, %0" : "=v"(sums) : "vm"(Whole::load(source).raw));
  return Ints{sums};
#else
  return hn::ConvertTo(kIntegers, Whole::load(source));
#endif
}

// One vector of columns, down some rows. `lane` counts from the first column of the sums, and `col` from the block's.
template <class Sum, class Lanes>
HWY_INLINE void finish_columns(const Sum* sums, int64_t stride, Range rows, int64_t lane, int64_t col,
                               const ZeroPointTerms& terms, const GemmBlock& block, Lanes lanes) {
  const OutputStage& stage = block.output_stage;
  int32_t bias[kLanes] = {};
  for (int64_t i = 0; i < lanes.count; ++i) bias[i] = stage.bias[col + i];
  Ints offsets = load_sums(bias);
  if (terms.column_sums) offsets -= splat_int(terms.input_zero) * load_sums(terms.column_sums + lane);
  const std::byte* const row_sums = terms.row_sums;
  const int64_t row_sum_stride = terms.row_sum_stride;
  const Ints factors = row_sums ? load_sums(terms.negated_zeros + lane) : hn::Zero(kIntegers);
  const int64_t result_stride = block.c.stride;
  const int64_t count = rows.end - rows.begin;
  const auto for_each_row = [&]<class T>(T* result, auto store) FERRULE_INLINED {
    result += rows.begin * result_stride + col;
    if (row_sums == nullptr) {
      for (int64_t r = 0; r < count; ++r)
        store(load_sums(sums + r * stride + lane) + offsets, result + r * result_stride);
      return;
    }
    for (int64_t r = 0; r < count; ++r) {
      const Ints row_sum = splat_int(*reinterpret_cast<const int32_t*>(row_sums + r * row_sum_stride));
      store(load_sums(sums + r * stride + lane) + offsets + row_sum * factors, result + r * result_stride);
    }
  };
  if (stage.kind == OutputStage::Kind::kIntegers) {
    return for_each_row(
        block.c.data, [&](Ints sum, float* target) FERRULE_INLINED { lanes.store(hn::BitCast(kFloats, sum), target); });
  }
  const Vec scales =
      (stage.scale_step == 0 ? splat(*stage.scales) : lanes.load(stage.scales + col)) / splat(stage.divisor);
  const Vec low = splat(block.clamp.low);
  const Vec high = splat(block.clamp.high);
  if (stage.kind == OutputStage::Kind::kFloats) {
    const Vec addend = block.addends[0].data ? lanes.load(block.addends[0].data + col) : splat(-0.0F);
    return for_each_row(block.c.data, [&](Ints sum, float* target) FERRULE_INLINED {
      lanes.store(at_most(at_least(to_floats(sum) * scales + addend, low), high), target);
    });
  }
  const Ints zero = splat_int(stage.output_zero);
  for_each_row(reinterpret_cast<uint8_t*>(block.c.data), [&](Ints sum, uint8_t* target) FERRULE_INLINED {
    store_bytes(low_bits_of_rounded(at_most(at_least(to_floats(sum) * scales, low), high)) + zero, target, lanes);
  });
}

/// Writes some rows and columns of a block from their sums, which may be read up to a vector past the last column.
template <class Sum>
HWY_NOINLINE void finish_block(const Sum* sums, int64_t stride, Range rows, Range cols, const ZeroPointTerms& terms,
                               const GemmBlock& block) {
  for_each_vector(cols.end - cols.begin, [&](int64_t lane, auto lanes) FERRULE_INLINED {
    finish_columns(sums, stride, rows, lane, cols.begin + lane, terms, block, lanes);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
