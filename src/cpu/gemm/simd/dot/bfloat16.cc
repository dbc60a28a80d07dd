// The GEMM kernel that rounds floats to bfloat16, for AVX-512 BF16. Sums are floats.
#ifdef __AVX512BF16__

#include "cpu/gemm/simd/dot/pairs.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

struct BFloat16Dot {
  HWY_INLINE static void add(Ints& sum, Ints pair, Ints weights) {
    auto raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(pair.raw), "v"(weights.raw));
    sum.raw = raw;
  }
};

constexpr hn::Rebind<uint16_t, Floats> kBFloat16Bits;

HWY_INLINE auto to_bfloat16(Vec x) {
  hn::Vec<decltype(kBFloat16Bits)> bits;
  asm("vcvtneps2bf16 %1, %0" : "=v"(bits.raw) : "v"(x.raw));
  return bits;
}

int64_t bfloat16_panel_bytes(int64_t depth, WeightQuantization /*quantization*/) {
  return (depth + 1) / 2 * kPairRowBytes;
}

bool pack_bfloat16_panels(Rows source, const PackedMatrix& target, std::byte* panels) {
  for (int64_t k = 0; k < target.depth; k += 2, panels += kPairRowBytes) {
    for (int64_t col = 0; col < rounded_up(target.cols, kPanelWidth); col += kLanes) {
      const auto bits_of = [&](int64_t row) FERRULE_INLINED {
        const Vec weights =
            row < target.depth ? load_up_to(target.cols - col, source.data + row * source.stride + col) : zero();
        return hn::PromoteTo(kIntegers, to_bfloat16(weights));
      };
      store_pairs(bits_of(k), bits_of(k + 1),
                  panels + col / kPanelWidth * target.panel_stride + col % kPanelWidth * sizeof(int32_t));
    }
  }
  return true;
}

// A row has room for one more vector, since its pieces are written as whole ones.
int64_t bfloat16_row_bytes(const PackedMatrix& b) {
  return rounded_up((b.depth + kLanes) * int64_t{sizeof(uint16_t)}, kCacheLine);
}

void pack_bfloat16_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const int64_t row_bytes = bfloat16_row_bytes(b);
  const int64_t depth = b.depth;
  const int64_t tap_length = depth / source.taps;
  for (int64_t row = 0; row < rows; ++row, packed += row_bytes) {
    auto* const target = reinterpret_cast<uint16_t*>(packed);
    for_each_piece(source, rows, row, tap_length, {0, depth},
                   [&](const float* x, int64_t start, int64_t count) FERRULE_INLINED {
                     for_each_vector(count, [&](int64_t i, auto lanes) FERRULE_INLINED {
                       hn::StoreU(to_bfloat16(lanes.load(x + i)), kBFloat16Bits, target + start + i);
                     });
                   });
    if (depth % 2 != 0) target[depth] = 0;
  }
}

struct BFloat16Microkernel {
  static constexpr int64_t kRowBytes = kPairRowBytes;

  template <int kRows, int kVectors>
  HWY_NOINLINE static void multiply(const GemmBlock& block, Strip& strip) {
    const std::byte* const a = static_cast<const std::byte*>(block.a.data) + block.a.offset * sizeof(uint16_t);
    const char* prefetch = strip.prefetch;
    for (; strip.tiles > 0; --strip.tiles, strip.row += kRows) {
      Ints sums[kRows][kVectors];
      sum_pairs<BFloat16Dot>(sums, a + strip.row * block.a.stride, block.a.stride,
                             static_cast<const std::byte*>(strip.b), (block.b.depth + 1) / 2, prefetch,
                             strip.prefetch_step);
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

// AMD's cores issue the instruction as often as an FMA. Intel's take at least twice as long, and gain nothing.
double bfloat16_cost(const GemmShape& shape) {
  const auto rows = static_cast<double>(shape.rows);
  const double to_round = 1.5 * static_cast<double>(shape.depth) / kLanes + 10;
  return cycles_for(shape, (__builtin_cpu_is("amd") ? 0.5 : 1.0) * rows) +
         static_cast<double>(shape.batch) * rows * to_round;
}

constexpr LeftFormat kBFloat16Rows{bfloat16_row_bytes, pack_bfloat16_rows};
constexpr PanelFormat kBFloat16Pairs{.name = "bfloat16 pairs",
                                     .type = WeightType::kRounded,
                                     .panel_bytes = bfloat16_panel_bytes,
                                     .pack_floats = pack_bfloat16_panels,
                                     .depth_unit = 2};

}  // namespace

extern constinit const GemmKernel kBFloat16Gemm{.name = "bfloat16 gemm",
                                                .accuracy = Accuracy::kBFloat16,
                                                .tile = {kTileRows, kPanelWidth},
                                                .left = &kBFloat16Rows,
                                                .right = &kBFloat16Pairs,
                                                .epilogue = RegisterEpilogue::kScaleAndAddends,
                                                .most_depth = kMostDepthOfPairs,
                                                .run = multiply_bfloat16,
                                                .cost = bfloat16_cost};

}  // namespace ferrule::cpu::FERRULE_ISA

#endif
