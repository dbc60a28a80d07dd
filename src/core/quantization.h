#pragma once

#include <cstdint>

namespace ferrule {

/// A float as a small integer: `x = (quant - zero) * scale`.
struct Quantization {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;
};

}  // namespace ferrule
