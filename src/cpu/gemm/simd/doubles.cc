// The GEMM microkernel for doubles.
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

using Doubles = hn::ScalableTag<double>;
constexpr Doubles kDoubles;
constexpr int64_t kDoubleLanes = hn::MaxLanes(kDoubles);
constexpr int64_t kDoublePanelWidth = double_panel_width(kLanes);
static_assert(kDoublePanelWidth == 2 * kDoubleLanes);

template <int kRows>
HWY_NOINLINE void multiply_double_tile(const double* a, int64_t a_stride, int64_t depth, const double* panel,
                                       double* sums) {
  hn::Vec<Doubles> tile[2 * kRows];
  FERRULE_UNROLL for (int i = 0; i < 2 * kRows; ++i) tile[i] = hn::LoadU(kDoubles, sums + i * kDoubleLanes);
  for (int64_t k = 0; k < depth; ++k, panel += kDoublePanelWidth) {
    const auto left = hn::LoadU(kDoubles, panel);
    const auto right = hn::LoadU(kDoubles, panel + kDoubleLanes);
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(kDoubles, a[r * a_stride + k]);
      tile[2 * r] = hn::MulAdd(factor, left, tile[2 * r]);
      tile[2 * r + 1] = hn::MulAdd(factor, right, tile[2 * r + 1]);
    }
  }
  FERRULE_UNROLL for (int i = 0; i < 2 * kRows; ++i) hn::StoreU(tile[i], kDoubles, sums + i * kDoubleLanes);
}

}  // namespace

void multiply_doubles(const double* a, int64_t a_stride, int64_t rows, int64_t depth, const double* panel,
                      double* sums) {
  const auto take_tiles = [&]<int kRows>() {
    for (; rows >= kRows; rows -= kRows, a += kRows * a_stride, sums += kRows * kDoublePanelWidth)
      multiply_double_tile<kRows>(a, a_stride, depth, panel, sums);
  };
  take_tiles.operator()<6>();
  take_tiles.operator()<2>();
  take_tiles.operator()<1>();
}

}  // namespace ferrule::cpu::FERRULE_ISA
