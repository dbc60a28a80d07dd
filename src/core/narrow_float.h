// The floating-point types of fewer than 32 bits, to and from double, which holds each of their values exactly.
#pragma once

#include <cstdint>

#include "ferrule/data_type.h"

namespace ferrule {

inline constexpr float kLargestHalf = 65504;

/// The choices that ONNX leaves to Cast and QuantizeLinear. They apply to the 8-bit floats only.
struct Rounding {
  enum class Power : uint8_t { kUp, kDown, kNearest };

  bool saturate = true;      ///< Values out of range become the largest finite one, not infinity or NaN.
  Power power = Power::kUp;  ///< How float8e8m0, which holds only powers of two, rounds.
};

double decode_narrow_float(uint16_t bits, DataType type);
/// Rounds to the nearest value, and ties to even.
uint16_t encode_narrow_float(double value, DataType type, Rounding rounding = {});

}  // namespace ferrule
