// The GEMM microkernel for two computed operands of bytes. Less their zero points they take 16 bits, so nothing
// saturates.
#include "cpu/common/simd/kernels.h"
#include "cpu/gemm/simd/dot/int16_dot.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

HWY_INLINE void add_dot_of_pairs(Ints& sum, Ints a, Ints b) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  Int16Dot::add(sum, a, b);
#else
  const auto low = [](Ints pair) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  const Ints dot = low(a) * low(b) + hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b);
  sum = hn::BitCast(kIntegers, hn::BitCast(kWords, sum) + hn::BitCast(kWords, dot));
#endif
}

template <int kRows>
HWY_NOINLINE void multiply_pair_tile(const int32_t* a, int64_t pairs, const int32_t* panel, int64_t cols, int32_t* c,
                                     int64_t c_stride) {
  Ints sums[2 * kRows];
  FERRULE_UNROLL for (Ints& sum : sums) sum = hn::Zero(kIntegers);
  for (int64_t k = 0; k < pairs; ++k, panel += 2 * kLanes) {
    const Ints left = hn::LoadU(kIntegers, panel);
    const Ints right = hn::LoadU(kIntegers, panel + kLanes);
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Ints pair = splat_int(a[r * pairs + k]);
      add_dot_of_pairs(sums[2 * r], pair, left);
      add_dot_of_pairs(sums[2 * r + 1], pair, right);
    }
  }
  FERRULE_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
    int32_t* const target = c + i / 2 * c_stride + i % 2 * kLanes;
    if (cols == 2 * kLanes) {
      hn::StoreU(sums[i], kIntegers, target);
    } else if (const int64_t count = smaller(cols - i % 2 * kLanes, kLanes); count > 0) {
      int32_t lanes[kLanes];
      hn::StoreU(sums[i], kIntegers, lanes);
      __builtin_memcpy(target, lanes, static_cast<size_t>(count) * sizeof(int32_t));
    }
  }
}

}  // namespace

void multiply_pairs(const int32_t* a, int64_t rows, int64_t pairs, const int32_t* panel, int64_t cols, int32_t* c,
                    int64_t c_stride) {
  const auto take_tiles = [&]<int kRows>() {
    for (; rows >= kRows; rows -= kRows, a += kRows * pairs, c += kRows * c_stride)
      multiply_pair_tile<kRows>(a, pairs, panel, cols, c, c_stride);
  };
  take_tiles.operator()<4>();
  take_tiles.operator()<1>();
}

}  // namespace ferrule::cpu::FERRULE_ISA
