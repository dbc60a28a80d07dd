// Between floats and bytes.
#include "cpu/common/simd/bytes.h"
#include "cpu/common/simd/kernels.h"
#include "cpu/quantized/simd/output_stage.h"

namespace ferrule::cpu::FERRULE_ISA {

namespace {

template <int32_t kLevels, class Store>
HWY_INLINE void quantize_with(const float* x, int64_t count, Quantization quantization, Store store) {
  const auto low = static_cast<float>((quantization.is_signed ? -kLevels / 2 : 0) - quantization.zero);
  const Vec scale = splat(quantization.scale);
  const Vec of_nan = splat(static_cast<float>(-quantization.zero));
  const Ints zero = splat_int(quantization.zero);
  for_each_vector(count, [&](int64_t i, auto lanes) FERRULE_INLINED {
    const Vec quotient = clamped(lanes.load(x + i) / scale, low, low + (kLevels - 1));
    store(low_bits_of_rounded(hn::IfThenElse(hn::IsNaN(quotient), of_nan, quotient)) + zero, i, lanes);
  });
}

}  // namespace

void quantize(const float* x, int64_t count, Quantization quantization, uint8_t* y) {
  quantize_with<1 << 8>(x, count, quantization,
                        [&](Ints quants, int64_t i, auto lanes) FERRULE_INLINED { store_bytes(quants, y + i, lanes); });
}

void quantize_to_16_bits(const float* x, int64_t count, Quantization quantization, uint16_t* y) {
  const hn::Rebind<uint16_t, Floats> halves;
  quantize_with<1 << 16>(x, count, quantization, [&](Ints quants, int64_t i, auto lanes) FERRULE_INLINED {
    uint16_t all[kLanes];
    hn::StoreU(hn::TruncateTo(halves, hn::BitCast(kWords, quants)), halves, all);
    __builtin_memcpy(y + i, all, static_cast<size_t>(smaller(lanes.count, kLanes)) * sizeof(uint16_t));
  });
}

void dequantize(const uint8_t* x, int64_t count, Quantization quantization, float* y) {
  // Flipping its top bit adds 128 to a signed byte.
  const int32_t shift = quantization.is_signed ? 128 : 0;
  const Ints zero = splat_int(quantization.zero + shift);
  const Vec scale = splat(quantization.scale);
  for_each_vector(count, [&](int64_t i, auto lanes) FERRULE_INLINED {
    lanes.store(to_floats(hn::Xor(load_bytes(x + i, lanes), splat_int(shift)) - zero) * scale, y + i);
  });
}

void look_up(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y) {
  int64_t i = 0;
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  // A shuffle reads 16 entries, and gives 0 for an index that has been pushed to 128 or more.
  const hn::Repartition<uint8_t, Floats> bytes;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    auto indices = hn::LoadU(bytes, x + i);
    auto results = hn::Zero(bytes);
    FERRULE_UNROLL for (int part = 0; part < 16; ++part, indices -= hn::Set(bytes, 16)) {
      results |= hn::TableLookupBytesOr0(hn::LoadDup128(bytes, table + 16 * part),
                                         hn::SaturatedAdd(indices, hn::Set(bytes, 112)));
    }
    hn::StoreU(results, bytes, y + i);
  }
#endif
  for (; i < count; ++i) y[i] = table[x[i]];
}

void extend_range(const float* x, int64_t count, Clamp& range) {
  Vec lows[2] = {splat(range.low), splat(range.low)};
  Vec highs[2] = {splat(range.high), splat(range.high)};
  auto has_nan = hn::IsNaN(lows[0]);
  const auto take = [&](int chain, Vec values) FERRULE_INLINED {
    lows[chain] = hn::Min(lows[chain], values);
    highs[chain] = hn::Max(highs[chain], values);
    has_nan = hn::Or(has_nan, hn::IsNaN(values));
  };
  for (; count >= 2 * kLanes; count -= 2 * kLanes, x += 2 * kLanes) {
    take(0, Whole::load(x));
    take(1, Whole::load(x + kLanes));
  }
  for_each_vector(
      count, [&](int64_t i, auto lanes) FERRULE_INLINED { take(0, lanes.or_else(lanes.load(x + i), splat(x[0]))); });
  const bool is_nan = !hn::AllFalse(kFloats, has_nan);
  range.low = is_nan ? __builtin_nanf("") : hn::GetLane(hn::MinOfLanes(kFloats, hn::Min(lows[0], lows[1])));
  range.high = is_nan ? range.low : hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(highs[0], highs[1])));
}

void finish_sums(Rows sums, int64_t cols, const GemmBlock& block) {
  // A few rows at a time, so that the lines which one vector of columns begins are still there for the next.
  constexpr int64_t kRows = 28;
  for (int64_t row = 0; row < block.rows; row += kRows)
    finish_block(sums.data + row * sums.stride, sums.stride, {row, smaller(row + kRows, block.rows)}, {0, cols}, {},
                 block);
}

}  // namespace ferrule::cpu::FERRULE_ISA
