// Direct convolution with the pixels across the vector.
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <int kFilters, int kVectors>
HWY_INLINE void convolve_pixels(const float* const* runs, int64_t depth, Rows filters, int64_t first, MutableRows y) {
  Vec sums[kFilters][kVectors];
  FERRULE_UNROLL for (auto& row : sums) { FERRULE_UNROLL for (Vec& sum : row) sum = zero(); }
  for (int64_t k = 0; k < depth; ++k) {
    Vec pixels[kVectors];
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) pixels[v] = Whole::load(runs[k] + first + v * kLanes);
    FERRULE_UNROLL for (int f = 0; f < kFilters; ++f) {
      const Vec weight = splat(filters.data[f * filters.stride + k]);
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[f][v], weight, pixels[v]);
    }
  }
  FERRULE_UNROLL for (int f = 0; f < kFilters; ++f) {
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v)
        Whole::store(sums[f][v], y.data + f * y.stride + first + v * kLanes);
  }
}

template <int kFilters>
void convolve_with(const float* const* runs, int64_t depth, Rows filters, int64_t length, MutableRows y) {
  // The sums, a vector of pixels for each column of them, and a weight fill the registers.
  constexpr int kFitting = (kRegisters - 1) / (kFilters + 1);
  constexpr int kVectors = kFitting < 6 ? kFitting : 6;
  int64_t first = 0;
  for (; first + (kVectors - 1) * kLanes < length; first += kVectors * kLanes)
    convolve_pixels<kFilters, kVectors>(runs, depth, filters, first, y);
  for (; first + kLanes < length; first += 2 * kLanes) convolve_pixels<kFilters, 2>(runs, depth, filters, first, y);
  if (first < length) convolve_pixels<kFilters, 1>(runs, depth, filters, first, y);
}

}  // namespace

void convolve_planes(const float* const* runs, int64_t depth, Rows filters, int64_t count, int64_t length,
                     MutableRows y) {
  static_assert(kPlanarFiltersAtOnce == 4);
  (count == 1   ? convolve_with<1>
   : count == 2 ? convolve_with<2>
   : count == 3 ? convolve_with<3>
                : convolve_with<4>)(runs, depth, filters, length, y);
}

}  // namespace ferrule::cpu::FERRULE_ISA
