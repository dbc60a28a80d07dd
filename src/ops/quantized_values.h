// The last steps of quantizing, in double precision.
#pragma once

#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/kernel_tools.h"

namespace ferrule {

/// The quantized values include their zero points.
inline void store_quants(Tensor& quants, Tensor& y, Rounding rounding = {}) {
  if (is_integer(y.type())) return store_rounded(quants, y);
  convert(quants.data(), quants.type(), y.mutable_data(), y.type(), y.size(), rounding);
}

/// Adds the zero point to a value that is divided by its scale. `whole` says that the quantized type is an integer.
/// Otherwise a zero point of 0 is not added, so that -0 keeps its sign.
inline double quant_of(double quotient, double zero, bool whole) {
  if (whole) return std::nearbyint(quotient) + zero;
  return zero == 0 ? quotient : quotient + zero;
}

}  // namespace ferrule
