// The GEMM kernel that rounds floats to bfloat16, for AVX-512 BF16 and for Arm's BFMMLA. Sums are floats.
#if defined(__AVX512BF16__) || defined(__aarch64__)

#include "cpu/gemm/simd/matrix/bfloat16.h"
#if HWY_ARCH_ARM
#include "cpu/gemm/simd/dot/mmla.h"
#endif

namespace ferrule::cpu::FERRULE_ISA {
namespace {

#if HWY_ARCH_ARM
template <int kRows, int kVectors, class... Prefetch>
HWY_INLINE void sum_bfloat16(Ints (&sums)[kRows][kVectors], const std::byte* a, int64_t stride, const std::byte* b,
                             int64_t depth, Prefetch&... prefetch) {
  sum_with_mmla<BFloat16Mmla>(sums, a, stride, b, depth * int64_t{sizeof(uint16_t)}, prefetch...);
}

// An instruction does the work of four FMAs, on two rows. Some cores issue it half as often.
double instructions_for(int64_t rows) { return 0.4 * static_cast<double>(rounded_up(rows, 2)); }
#else
struct BFloat16Dot {
  HWY_INLINE static void add(Ints& sum, Ints pair, Ints weights) {
    auto raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(pair.raw), "v"(weights.raw));
    sum.raw = raw;
  }
};

template <int kRows, int kVectors, class... Prefetch>
HWY_INLINE void sum_bfloat16(Ints (&sums)[kRows][kVectors], const std::byte* a, int64_t stride, const std::byte* b,
                             int64_t depth, Prefetch&... prefetch) {
  sum_pairs<BFloat16Dot>(sums, a, stride, b, (depth + 1) / 2, prefetch...);
}

// AMD's cores issue the instruction as often as an FMA. Intel's take at least twice as long, and gain nothing.
double instructions_for(int64_t rows) { return (__builtin_cpu_is("amd") ? 0.5 : 1.0) * static_cast<double>(rows); }
#endif

struct BFloat16Microkernel {
  static constexpr int64_t kRowBytes = kPairRowBytes;

  template <int kRows, int kVectors>
  HWY_NOINLINE static void multiply(const GemmBlock& block, Strip& strip) {
    const std::byte* const a = static_cast<const std::byte*>(block.a.data) + block.a.offset * sizeof(uint16_t);
    const char* prefetch = strip.prefetch;
    for (; strip.tiles > 0; --strip.tiles, strip.row += kRows) {
      Ints sums[kRows][kVectors];
      sum_bfloat16(sums, a + strip.row * block.a.stride, block.a.stride, static_cast<const std::byte*>(strip.b),
                   block.b.depth, prefetch, strip.prefetch_step);
      Tile<kRows, kVectors> tile;
      FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
        FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) tile.sums[r][v] = hn::BitCast(kFloats, sums[r][v]);
      }
      tile.finish(block, strip);
    }
    strip.prefetch = prefetch;
  }
};

void multiply_bfloat16(const GemmBlock& block) { multiply_in_strips<BFloat16Microkernel>(block, {0, block.rows}); }

double bfloat16_cost(const GemmShape& shape) {
  return cycles_for(shape, instructions_for(shape.rows)) + cycles_to_round(shape);
}

}  // namespace

extern constinit const GemmKernel kBFloat16Gemm{.name = "bfloat16 gemm",
                                                .accuracy = Accuracy::kBFloat16,
                                                .tile = {kTileRows, kPanelWidth},
                                                .left = &kBFloat16Rows,
                                                .right = &kBFloat16Groups,
                                                .epilogue = RegisterEpilogue::kScaleAndAddends,
                                                .most_depth = kMostDepthOfPairs,
                                                .run = multiply_bfloat16,
                                                .cost = bfloat16_cost};

}  // namespace ferrule::cpu::FERRULE_ISA

#endif
