// Conversions between float and the types that models store their inputs and activations in.
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Loops this plain are left for the compiler to vectorize.
template <class From, class To, class Function>
HWY_INLINE int64_t convert_each(const void* source, int64_t count, void* target, Function function) {
  const auto* HWY_RESTRICT const from = static_cast<const From*>(source);
  auto* HWY_RESTRICT const to = static_cast<To*>(target);
  for (int64_t i = 0; i < count; ++i) to[i] = function(from[i]);
  return count;
}

template <class From>
HWY_INLINE int64_t integers_to_floats(const void* source, int64_t count, void* target) {
  return convert_each<From, float>(source, count, target, [](From value) { return static_cast<float>(value); });
}

// Stops at a block with a value that no 32-bit integer holds.
HWY_INLINE int64_t floats_to_bytes(const float* source, int64_t count, uint8_t* target) {
  constexpr int64_t kBlock = 1024;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t size = smaller(kBlock, count - done);
    int misfits = 0;
    for (int64_t i = 0; i < size; ++i) misfits += __builtin_fabsf(source[done + i]) < 0x1p31F ? 0 : 1;
    if (misfits > 0) return done;
    convert_each<float, uint8_t>(source + done, size, target + done,
                                 [](float value) { return static_cast<uint8_t>(static_cast<int32_t>(value)); });
  }
  return count;
}

// To the nearest, and ties to even. Rounding could turn a NaN into infinity.
HWY_INLINE uint16_t bfloat16_of(uint32_t bits) {
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return static_cast<uint16_t>((is_nan ? bits | 0x400000 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// Only where the processor does it: Highway's stand-in does not round to the nearest.
template <bool kWidens>
HWY_INLINE int64_t convert_fp16([[maybe_unused]] const void* source, [[maybe_unused]] int64_t count,
                                [[maybe_unused]] void* target) {
  int64_t done = 0;
#if FERRULE_CONVERTS_FP16
  const hn::Rebind<hwy::float16_t, Floats> fp16;
  for (; done + kLanes <= count; done += kLanes) {
    if constexpr (kWidens) {
      const auto narrow = hn::LoadU(fp16, static_cast<const hwy::float16_t*>(source) + done);
      Whole::store(hn::PromoteTo(kFloats, narrow), static_cast<float*>(target) + done);
    } else {
      const auto narrow = hn::DemoteTo(fp16, Whole::load(static_cast<const float*>(source) + done));
      hn::StoreU(narrow, fp16, static_cast<hwy::float16_t*>(target) + done);
    }
  }
#endif
  return done;
}

}  // namespace

int64_t convert(Conversion conversion, const void* source, int64_t count, void* target) {
  switch (conversion) {
    case Conversion::kFromBool:
      return convert_each<uint8_t, float>(source, count, target,
                                          [](uint8_t value) { return static_cast<float>(value != 0); });
    case Conversion::kFromUInt8: return integers_to_floats<uint8_t>(source, count, target);
    case Conversion::kFromInt8: return integers_to_floats<int8_t>(source, count, target);
    case Conversion::kToByte:
      return floats_to_bytes(static_cast<const float*>(source), count, static_cast<uint8_t*>(target));
    case Conversion::kFromInt32: return integers_to_floats<int32_t>(source, count, target);
    case Conversion::kFromFloat16: return convert_fp16<true>(source, count, target);
    case Conversion::kToFloat16: return convert_fp16<false>(source, count, target);
    case Conversion::kFromBFloat16:
      return convert_each<uint16_t, uint32_t>(source, count, target, [](uint32_t bits) { return bits << 16; });
    case Conversion::kToBFloat16:
      return convert_each<uint32_t, uint16_t>(source, count, target, [](uint32_t bits) { return bfloat16_of(bits); });
  }
  return 0;
}

}  // namespace ferrule::cpu::FERRULE_ISA
