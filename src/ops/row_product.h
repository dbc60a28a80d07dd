// The inner loop of the reference kernels that multiply matrices.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "ops/scalar_math.h"

namespace ferrule {

inline constexpr int64_t kProductTile = 64;

/// Sets the `width` elements of `y` to a vector of `depth` elements, `vector_step` apart, times a matrix whose rows
/// start `matrix_step` apart.
template <class T>
void multiply_row(const T* vector, int64_t vector_step, const T* matrix, int64_t matrix_step, int64_t depth,
                  int64_t width, T* y) {
  using Sum = Accumulator<T>;
  // No vector multiplies 64-bit integers, so their sums are better kept in registers.
  constexpr int64_t kTile = std::is_integral_v<Sum> && sizeof(Sum) == 8 ? 8 : kProductTile;
  const auto multiply_tile = [&](int64_t first, auto count) {
    std::array<Sum, kTile> sums{};
    const int64_t length = count;
    for (int64_t k = 0; k < depth; ++k) {
      const auto factor = static_cast<Sum>(vector[k * vector_step]);
      const T* const row = matrix + k * matrix_step + first;
#pragma GCC unroll 8
      for (int64_t i = 0; i < length; ++i) sums[i] += factor * static_cast<Sum>(row[i]);
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < length; ++i) y[first + i] = static_cast<T>(sums[i]);
  };
  int64_t first = 0;
  // A constant count lets the compiler use vectors.
  for (; first + kTile <= width; first += kTile) {
    multiply_tile(first, std::integral_constant<int64_t, kTile>());
  }
  if (first < width) multiply_tile(first, width - first);
}

}  // namespace ferrule
