#include "cpu/quantized/simd/dot/int8_formats.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

int64_t panel_bytes(int64_t depth, WeightQuantization quantization) { return PanelParts(depth, quantization).end; }

// Unsigned weights are made signed, along with their zero points. Sums wrap, so they are made without a sign.
void pack_panel(const ByteColumns& source, int64_t first, const PackedMatrix& target, std::byte* panel) {
  const PanelParts parts(target.depth, target.quantization);
  const int64_t cols = smaller(kPanelWidth, target.cols - first);
  const uint8_t to_signed = source.is_signed ? 0 : 128;
  __builtin_memset(panel, 0, parts.end);
  auto* const sums = reinterpret_cast<uint32_t*>(panel + parts.sums);
  for (int64_t tap = 0, k = 0, channels = target.depth / source.taps; tap < source.taps; ++tap) {
    for (int64_t channel = 0; channel < channels; ++channel, ++k) {
      const uint8_t* const from = source.data + first * source.column_stride + channel * source.channel_stride + tap;
      auto* const to = reinterpret_cast<int8_t*>(panel) + k / kPanelGroup * kPanelGroup * kPanelWidth + k % kPanelGroup;
      for (int64_t col = 0; col < cols; ++col)
        sums[col] += to[col * kPanelGroup] = static_cast<int8_t>(from[col * source.column_stride] ^ to_signed);
    }
  }
  for (int64_t col = 0; target.quantization.has_zeros && col < cols; ++col) {
    const int32_t negated = reinterpret_cast<int32_t*>(panel + parts.zeros)[col] =
        to_signed - source.zeros[first + col];
    sums[col] += static_cast<uint32_t>(target.depth * negated);
  }
  if (FERRULE_PAIRS_SATURATE) {
    write_schedule(reinterpret_cast<int8_t*>(panel), parts.depth, kPanelWidth,
                   reinterpret_cast<int32_t*>(panel + parts.schedule));
  }
}

void pack_bytes(const ByteColumns& source, const PackedMatrix& target, std::byte* panels) {
  for (int64_t col = 0; col < target.cols; col += kPanelWidth, panels += target.panel_stride)
    pack_panel(source, col, target, panels);
}

HWY_INLINE int64_t quant_bytes(const PackedMatrix& b) {
  return rounded_up(b.depth, kDepthStep) * int64_t{sizeof(Quant)};
}

int64_t byte_row_bytes(const PackedMatrix& b) {
  return quant_bytes(b) + (b.quantization.has_zeros ? PanelParts::kWord : 0);
}

void pack_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  pack_byte_rows(source, rows, b, byte_row_bytes(b), packed);
}

}  // namespace

// Each element becomes an unsigned byte, or a signed one plus 128, less kQuantOffset. The compiler vectorizes the
// loops.
void pack_byte_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, int64_t row_bytes, std::byte* packed) {
  const auto* const x = static_cast<const uint8_t*>(source.data);
  const int64_t stride = source.stride;
  const int64_t end_of_quants = quant_bytes(b);
  int64_t depth = b.depth;
  const uint8_t to_unsigned = source.is_signed ? 128 : 0;
  for (int64_t r = 0; b.quantization.has_zeros && r < rows; ++r) {
    uint32_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += static_cast<uint8_t>(x[r * stride + k] ^ to_unsigned);
    *reinterpret_cast<uint32_t*>(packed + (r + 1) * row_bytes - PanelParts::kWord) =
        sum - static_cast<uint32_t>(depth * kQuantOffset);
  }
  const bool is_padded = depth % kDepthStep != 0;
  if (stride == depth && row_bytes == depth * int64_t{sizeof(Quant)}) {
    depth *= rows;
    rows = 1;
  }
  const auto flip = static_cast<uint8_t>(to_unsigned ^ kQuantOffset);
  for (int64_t r = 0; r < rows; ++r, packed += row_bytes) {
    // The weights there are 0, but the memory must have been written.
    constexpr size_t kUnitBytes = kDepthStep * sizeof(Quant);
    if (is_padded) __builtin_memset(packed + end_of_quants - kUnitBytes, 0, kUnitBytes);
    const uint8_t* HWY_RESTRICT const from = x + r * stride;
    auto* HWY_RESTRICT const to = reinterpret_cast<Quant*>(packed);
    for (int64_t k = 0; k < depth; ++k) to[k] = static_cast<uint8_t>(from[k] ^ flip);
  }
}

constinit const LeftFormat kRowsOfBytes{byte_row_bytes, pack_rows};
constinit const PanelFormat kPanelsOfBytes{
    .name = "int8", .type = WeightType::kInt8, .panel_bytes = panel_bytes, .pack_bytes = pack_bytes};

}  // namespace ferrule::cpu::FERRULE_ISA
