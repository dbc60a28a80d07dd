// The panels of block-quantized weights. Each block along the depth has a row of scales as float or float16, then a row
// of zero points as bfloat16 if there are any, and then rows of words. A word holds the next quantized values of one
// column, the first in its lowest bits. So a kernel reads one stream of memory.
#pragma once

#include "cpu/gemm/simd/tile.h"

namespace ferrule::cpu {

namespace FERRULE_VECTOR_ISA {
extern const PanelFormat kBlockQuantizedPanels;
/// Widens some of a panel at a time to floats in the scratch memory, and has a kernel for floats multiply with that.
void multiply_widened_panels(const GemmBlock& block, int64_t depth_at_once, void (*multiply)(const GemmBlock&));
}  // namespace FERRULE_VECTOR_ISA

namespace FERRULE_ISA {

/// For a vector of weights, with its scaling and storing.
inline constexpr int64_t kInstructionsToWiden = 6;
inline constexpr int64_t kWordRowBytes = kPanelWidth * sizeof(uint32_t);
inline constexpr int64_t kLargestHeaderBytes = kPanelWidth * (sizeof(float) + sizeof(uint16_t));

HWY_INLINE int64_t scale_row_bytes(WeightQuantization quantization) {
  return kPanelWidth * static_cast<int64_t>(quantization.has_fp16_scales ? sizeof(uint16_t) : sizeof(float));
}
HWY_INLINE int64_t block_header_bytes(WeightQuantization quantization) {
  return scale_row_bytes(quantization) + (quantization.has_zeros ? kPanelWidth * int64_t{sizeof(uint16_t)} : 0);
}

/// Each reads a vector of columns, from `col` on, out of the header of a block or a row of its words.
HWY_INLINE Vec load_scales(const std::byte* header, int64_t col, WeightQuantization quantization) {
  return quantization.has_fp16_scales ? load_float16(reinterpret_cast<const uint16_t*>(header) + col)
                                      : Whole::load(reinterpret_cast<const float*>(header) + col);
}
HWY_INLINE Vec load_zeros(const std::byte* header, int64_t col, WeightQuantization quantization) {
  if (!quantization.has_zeros) return splat(quantization.bits == 4 ? 8 : 128);
  return load_bfloat16(reinterpret_cast<const uint16_t*>(header + scale_row_bytes(quantization)) + col);
}
HWY_INLINE Ints load_words(const std::byte* row, int64_t col) {
  return hn::BitCast(kIntegers, hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(row) + col));
}

HWY_INLINE void prefetch_lines(const std::byte* bytes, int64_t count) {
  FERRULE_UNROLL for (int64_t offset = 0; offset < count; offset += kCacheLine) __builtin_prefetch(bytes + offset);
}

}  // namespace FERRULE_ISA
}  // namespace ferrule::cpu
