#include "core/narrow_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/check.h"

namespace ferrule {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

enum class Specials : uint8_t {
  kIeee,               // The top exponent holds infinity and NaN.
  kNanIsAllOnes,       // "fn": no infinity.
  kNanIsNegativeZero,  // "fnuz": no infinity and one zero.
  kNone,
};

struct Format {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  int width() const { return 1 + exponent_bits + mantissa_bits; }
  uint32_t sign_bit() const { return 1U << (width() - 1); }
  uint32_t top_exponent() const { return ((1U << exponent_bits) - 1) << mantissa_bits; }
  uint32_t largest_finite() const {
    if (specials == Specials::kIeee) return top_exponent() - 1;
    return sign_bit() - (specials == Specials::kNanIsAllOnes ? 2 : 1);
  }
  uint32_t nan(uint32_t sign) const {
    if (specials == Specials::kIeee) return sign | top_exponent() | 1U << (mantissa_bits - 1);
    if (specials == Specials::kNanIsAllOnes) return sign | (sign_bit() - 1);
    return sign_bit();
  }
};

Format format_of(DataType type) {
  switch (type) {
    case DataType::kFloat16: return {5, 10, 15, Specials::kIeee};
    case DataType::kBFloat16: return {8, 7, 127, Specials::kIeee};
    case DataType::kFloat8E5M2: return {5, 2, 15, Specials::kIeee};
    case DataType::kFloat8E4M3FN: return {4, 3, 7, Specials::kNanIsAllOnes};
    case DataType::kFloat8E4M3FNUZ: return {4, 3, 8, Specials::kNanIsNegativeZero};
    case DataType::kFloat8E5M2FNUZ: return {5, 2, 16, Specials::kNanIsNegativeZero};
    case DataType::kFloat6E2M3: return {2, 3, 1, Specials::kNone};
    case DataType::kFloat6E3M2: return {3, 2, 3, Specials::kNone};
    case DataType::kFloat4E2M1: return {2, 1, 1, Specials::kNone};
    default: fail(ErrorCode::kInternal, "{} is not a narrow floating-point type", type);
  }
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

constexpr int kPowerBias = 127;
constexpr uint16_t kPowerNan = 255;

uint16_t encode_power(double value, Rounding rounding) {
  if (std::isnan(value)) return kPowerNan;
  value = std::abs(value);
  if (value == 0) return rounding.saturate ? 0 : kPowerNan;
  if (std::isinf(value)) return rounding.saturate ? kPowerNan - 1 : kPowerNan;
  int exponent = std::ilogb(value);
  const double mantissa = std::scalbn(value, -exponent);
  if (rounding.power == Rounding::Power::kUp && mantissa > 1) ++exponent;
  if (rounding.power == Rounding::Power::kNearest && mantissa >= 1.5) ++exponent;
  if (std::abs(exponent) > kPowerBias && !rounding.saturate) return kPowerNan;
  return static_cast<uint16_t>(std::clamp(exponent, -kPowerBias, kPowerBias) + kPowerBias);
}

// The code of a magnitude, which may lie past the format's largest. A mantissa that rounds up carries into the
// exponent.
uint32_t encode_magnitude(double magnitude, const Format& format) {
  if (magnitude > std::numeric_limits<float>::max()) return UINT32_MAX;
  const int smallest_exponent = 1 - format.bias;
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, smallest_exponent);
  const auto steps = static_cast<uint32_t>(std::lrint(magnitude * power_of_two(format.mantissa_bits - exponent)));
  return (static_cast<uint32_t>(exponent - smallest_exponent) << format.mantissa_bits) + steps;
}

}  // namespace

double decode_narrow_float(uint16_t bits, DataType type) {
  if (type == DataType::kFloat8E8M0) return bits == kPowerNan ? kNan : power_of_two(bits - kPowerBias);
  const Format format = format_of(type);
  const uint32_t code = bits & (format.sign_bit() - 1);
  const double sign = (bits & format.sign_bit()) != 0 ? -1 : 1;
  if (format.specials == Specials::kNanIsNegativeZero && bits == format.sign_bit()) return kNan;
  if (code > format.largest_finite()) {
    const bool infinite = format.specials == Specials::kIeee && code == format.top_exponent();
    return std::copysign(infinite ? std::numeric_limits<double>::infinity() : kNan, sign);
  }
  const auto exponent = static_cast<int>(code >> format.mantissa_bits);
  const uint32_t one = 1U << format.mantissa_bits;
  const uint32_t steps = (code & (one - 1)) + (exponent > 0 ? one : 0);
  return sign * steps * power_of_two(std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

uint16_t encode_narrow_float(double value, DataType type, Rounding rounding) {
  if (type == DataType::kFloat8E8M0) return encode_power(value, rounding);
  const Format format = format_of(type);
  const uint32_t sign = std::signbit(value) ? format.sign_bit() : 0;
  if (std::isnan(value)) return static_cast<uint16_t>(format.nan(sign));
  uint32_t code = encode_magnitude(std::abs(value), format);
  if (code > format.largest_finite()) {
    if (format.specials == Specials::kNone || (format.width() == 8 && rounding.saturate)) {
      code = format.largest_finite();
    } else if (format.specials == Specials::kIeee) {
      code = format.top_exponent();
    } else {
      return static_cast<uint16_t>(format.nan(sign));
    }
  }
  if (code == 0 && format.specials == Specials::kNanIsNegativeZero) return 0;
  return static_cast<uint16_t>(sign | code);
}

}  // namespace ferrule
