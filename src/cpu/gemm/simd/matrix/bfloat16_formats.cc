#include "cpu/gemm/simd/matrix/bfloat16.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// BFMMLA takes two groups at each step.
constexpr int64_t kBFloat16DepthUnit = HWY_ARCH_ARM ? 2 * kBFloat16Group : kBFloat16Group;

int64_t bfloat16_panel_bytes(int64_t depth, WeightQuantization /*quantization*/) {
  return rounded_up(depth, kBFloat16DepthUnit) * kPanelWidth * int64_t{sizeof(uint16_t)};
}

bool pack_bfloat16_panels(Rows source, const PackedMatrix& target, std::byte* panels) {
  constexpr int64_t kGroupBytes = kBFloat16Group * sizeof(uint16_t);
  for (int64_t k = 0; k < rounded_up(target.depth, kBFloat16DepthUnit);
       k += kBFloat16Group, panels += kPanelWidth * kGroupBytes) {
    for (int64_t col = 0; col < rounded_up(target.cols, kPanelWidth); col += kLanes) {
      const auto bits_of = [&](int64_t row) FERRULE_INLINED {
        return to_bfloat16(row < target.depth ? load_up_to(target.cols - col, source.data + row * source.stride + col)
                                              : zero());
      };
      std::byte* const place = panels + col / kPanelWidth * target.panel_stride + col % kPanelWidth * kGroupBytes;
#if HWY_ARCH_ARM
      hn::StoreInterleaved4(bits_of(k), bits_of(k + 1), bits_of(k + 2), bits_of(k + 3), hn::Rebind<uint16_t, Floats>(),
                            reinterpret_cast<uint16_t*>(place));
#else
      store_pairs(hn::PromoteTo(kIntegers, bits_of(k)), hn::PromoteTo(kIntegers, bits_of(k + 1)), place);
#endif
    }
  }
  return true;
}

// A row has a line to spare, since its pieces are written as whole vectors. That also keeps rows from lying a power of
// two apart.
int64_t bfloat16_row_bytes(const PackedMatrix& b) {
  return rounded_up(b.depth, kUnitOfDepthPieces) * int64_t{sizeof(uint16_t)} + kCacheLine;
}

void pack_bfloat16_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const int64_t row_bytes = bfloat16_row_bytes(b);
  const int64_t depth = b.depth;
  for (int64_t row = 0; row < rows; ++row, packed += row_bytes) {
    auto* const target = reinterpret_cast<uint16_t*>(packed);
    for_each_piece(source, rows, row, depth, {0, depth},
                   [&](const float* x, int64_t start, int64_t count) FERRULE_INLINED {
                     for_each_vector(count, [&](int64_t i, auto lanes) FERRULE_INLINED {
                       hn::StoreU(to_bfloat16(lanes.load(x + i)), hn::Rebind<uint16_t, Floats>(), target + start + i);
                     });
                   });
    if (depth % kUnitOfDepthPieces != 0) __builtin_memset(target + depth, 0, kUnitOfDepthPieces * sizeof(uint16_t));
  }
}

}  // namespace

constinit const LeftFormat kBFloat16Rows{bfloat16_row_bytes, pack_bfloat16_rows};
constinit const PanelFormat kBFloat16Groups{.name = "bfloat16 groups",
                                            .type = WeightType::kRounded,
                                            .panel_bytes = bfloat16_panel_bytes,
                                            .pack_floats = pack_bfloat16_panels,
                                            .depth_unit = kBFloat16DepthUnit};

}  // namespace ferrule::cpu::FERRULE_ISA
