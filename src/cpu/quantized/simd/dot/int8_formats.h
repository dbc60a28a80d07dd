// The operands of the GEMM kernels for bytes.
//
// A panel has signed weights: for each group of the depth, those of one column and then those of the next. Then come
// the sum of each column, its zero point negated if there are any, and the schedule where pairs saturate.
// A packed row ends with its sum, if the weights have zero points.
#pragma once

#include "cpu/gemm/simd/tile.h"
#include "cpu/quantized/integer_schedule.h"
#include "cpu/quantized/simd/dot/bytes.h"
#include "cpu/quantized/simd/output_stage.h"

namespace ferrule::cpu {

namespace FERRULE_DOT_ISA {
extern const PanelFormat kPanelsOfBytes;
extern const LeftFormat kRowsOfBytes;
/// Writes rows that are `row_bytes` long, which may be more than those of kRowsOfBytes.
void pack_byte_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, int64_t row_bytes, std::byte* packed);
}  // namespace FERRULE_DOT_ISA

namespace FERRULE_ISA {

inline constexpr int64_t kPanelGroup = FERRULE_HAS_I8MM ? 8 : kGroup;
/// The depth of both operands is padded to a multiple of this.
inline constexpr int64_t kDepthStep = FERRULE_HAS_I8MM ? 2 * kPanelGroup : kIntegerDepthUnit;

/// Offsets in a panel, in bytes.
struct PanelParts {
  PanelParts(int64_t unpadded_depth, WeightQuantization quantization)
      : depth(rounded_up(unpadded_depth, kDepthStep)),
        sums(depth * kPanelWidth),
        zeros(sums + kPanelWidth * kWord),
        schedule(zeros + (quantization.has_zeros ? kPanelWidth * kWord : 0)),
        end(rounded_up(schedule + (FERRULE_PAIRS_SATURATE ? (kScheduleHead + depth / kGroup) * kWord : 0),
                       kCacheLine)) {}

  static constexpr int64_t kWord = sizeof(int32_t);

  int64_t depth;
  int64_t sums;
  int64_t zeros;
  int64_t schedule;
  int64_t end;
};

/// Takes sums through the output stage. Their columns lie in one panel.
HWY_INLINE void finish_byte_sums(const int32_t* sums, int64_t stride, Range rows, Range cols, const GemmBlock& block) {
  const PackedMatrix& b = block.b;
  const PanelParts parts(b.depth, b.quantization);
  const auto words_at = [&](int64_t offset) {
    return reinterpret_cast<const int32_t*>(b.data + cols.begin / kPanelWidth * b.panel_stride + offset) +
           cols.begin % kPanelWidth;
  };
  const std::byte* const end_of_first_row =
      static_cast<const std::byte*>(block.a.data) + (rows.begin + 1) * block.a.stride;
  const ZeroPointTerms terms{.input_zero = block.output_stage.input_zero - kQuantOffset,
                             .column_sums = words_at(parts.sums),
                             .negated_zeros = words_at(parts.zeros),
                             .row_sums = b.quantization.has_zeros ? end_of_first_row - PanelParts::kWord : nullptr,
                             .row_sum_stride = block.a.stride};
  finish_block(sums, stride, rows, cols, terms, block);
}

}  // namespace FERRULE_ISA
}  // namespace ferrule::cpu
