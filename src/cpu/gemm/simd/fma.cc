// The GEMM kernels that multiply and add floats. 16-bit weights are widened as they are loaded into registers.
// A panel is a row-major matrix as wide as the tile.
#include "cpu/common/simd/kernels.h"
#include "cpu/gemm/simd/strips.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Both operands stream well from the second-level cache, and each further piece means another pass over `c`.
constexpr int64_t kMostDepth = 768;

struct Float16 {
  static constexpr Conversion kFromFloat = Conversion::kToFloat16;
  uint16_t bits;
};
struct BFloat16 {
  static constexpr Conversion kFromFloat = Conversion::kToBFloat16;
  uint16_t bits;
};

HWY_INLINE Vec load_weights(const float* source) { return Whole::load(source); }

HWY_INLINE Vec load_weights(const BFloat16* source) { return load_bfloat16(&source->bits); }

HWY_INLINE Vec load_weights(const Float16* source) { return load_float16(&source->bits); }

// A tile that is wider than a panel takes its further vectors from the next ones.
template <class Stored, int kRows, int kVectors>
HWY_INLINE void add_products(Tile<kRows, kVectors>& tile, const float* const (&a)[kRows], int64_t k, const Stored* b,
                             int64_t panel_stride) {
  Vec weights[kVectors];
  FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) {
    weights[v] = load_weights(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
  }
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec x = splat(a[r][k]);
    FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(tile.sums[r][v], x, weights[v]);
  }
}

template <int kRows>
HWY_INLINE bool are_all(const float* const (&runs)[kRows], const float* run) {
  FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
    if (runs[r] != run) return false;
  }
  return true;
}

// Rows that are found through the table are read at their offset, which is where `k` starts.
template <class Stored, int kRows, int kVectors, bool kIndirect>
void multiply_strip(const GemmBlock& block, Strip& strip) {
  const int64_t first = kIndirect ? block.a.offset : 0;
  const int64_t run = kIndirect ? block.b.depth / block.a.taps : block.b.depth;
  const int64_t end = first + run;
  const int64_t unrolled_end = end - run % kUnroll;
  const int64_t panel_stride = block.b.panel_stride / int64_t{sizeof(Stored)};
  const int64_t prefetch_step = strip.prefetch_step;
  const char* prefetch = strip.prefetch;
  for (; strip.tiles > 0; --strip.tiles, strip.row += kRows) {
    Tile<kRows, kVectors> tile;
    tile.for_each([](Vec& sum) { sum = zero(); });
    const auto* b = static_cast<const Stored*>(strip.b);
    const float* const* table = kIndirect ? block.a.table + strip.row : nullptr;
    int64_t taps = block.a.taps;
    do {
      const float* a[kRows];
      if constexpr (kIndirect) {
        FERRULE_UNROLL for (int r = 0; r < kRows; ++r) a[r] = table[r];
        table += block.rows;
        if (are_all(a, block.a.padding)) [[unlikely]] {
          b += run * kPanelWidth;
          continue;
        }
      } else {
        const float* next = static_cast<const float*>(block.a.data) + strip.row * block.a.stride;
        FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(next, block.a.stride)) a[r] = next;
      }
      int64_t k = first;
      for (; k < unrolled_end; k += kUnroll, b += kUnroll * kPanelWidth, prefetch += prefetch_step) {
        FERRULE_UNROLL for (int u = 0; u < kUnroll; ++u)
            add_products(tile, a, k + u, b + u * kPanelWidth, panel_stride);
        // So few rows are mostly the only tile, and then have the whole of the next panel to fetch.
        constexpr int kShares = kRows <= 4 && kVectors <= kPanelVectors && !kIndirect ? kUnroll : 1;
        FERRULE_UNROLL for (int u = 0; u < kShares; ++u)
            prefetch_step_of_panel(prefetch + u * (prefetch_step / kUnroll));
      }
      _Pragma("GCC unroll 1") for (; k < end; ++k, b += kPanelWidth) add_products(tile, a, k, b, panel_stride);
    } while (kIndirect && --taps > 0);
    tile.finish(block, strip);
  }
  strip.prefetch = prefetch;
}

template <class Stored>
struct Fma {
  static constexpr int64_t kRowBytes = kPanelWidth * sizeof(Stored);

  template <int kRows, int kVectors>
  HWY_INLINE static void multiply(const GemmBlock& block, Strip& strip) {
    block.a.table ? multiply_strip<Stored, kRows, kVectors, true>(block, strip)
                  : multiply_strip<Stored, kRows, kVectors, false>(block, strip);
  }
};

// One or two rows make too few sums to hide the latency of an addition, unless they span several panels.
// Returns the columns done.
template <class Stored, int kRows>
int64_t multiply_few_rows(const GemmBlock& block) {
  constexpr int kVectors = 8 / kRows;
  constexpr int64_t kWidth = kVectors * kLanes;
  int64_t col = 0;
  for (; col + kWidth <= block.b.cols; col += kWidth) {
    const std::byte* const b = block.b.data + col / kPanelWidth * block.b.panel_stride;
    Strip strip{
        .epilogue = EpilogueFlags(block), .tiles = 1, .col = col, .b = b, .prefetch = reinterpret_cast<const char*>(b)};
    Fma<Stored>::template multiply<kRows, kVectors>(block, strip);
  }
  return col;
}

template <class Stored>
void multiply_panels(const GemmBlock& block) {
  int64_t col = 0;
  if (block.rows == 1 && !block.is_cold) col = multiply_few_rows<Stored, 1>(block);
  if (block.rows == 2 && !block.is_cold) col = multiply_few_rows<Stored, 2>(block);
  multiply_in_strips<Fma<Stored>>(block, {0, block.rows}, col);
}

bool pack_floats(Rows source, const PackedMatrix& target, std::byte* panels) {
  constexpr int64_t kBand = 8;  // Rows at a time: few enough streams for the processor to follow them all.
  const int64_t cols = target.cols;
  for (int64_t band = 0; band < target.depth; band += kBand) {
    const int64_t end = smaller(band + kBand, target.depth);
    for (int64_t col = 0; col < cols; col += kPanelWidth) {
      auto* const panel = reinterpret_cast<float*>(panels + col / kPanelWidth * target.panel_stride);
      for (int64_t row = band; row < end; ++row) {
        const float* const from = source.data + row * source.stride + col;
        __builtin_prefetch(from + kBand * source.stride);
        FERRULE_UNROLL for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
          Whole::store(load_up_to(cols - col - lane, from + lane), panel + row * kPanelWidth + lane);
        }
      }
    }
  }
  return true;
}

template <class Stored>
bool pack_narrowed(Rows source, const PackedMatrix& target, std::byte* panels) {
  constexpr int64_t kBand = 32;
  alignas(kCacheLine) float floats[kBand * kPanelWidth];
  for (int64_t row = 0; row < target.depth; row += kBand) {
    for (int64_t col = 0; col < target.cols; col += kPanelWidth) {
      const PackedMatrix piece{.depth = smaller(kBand, target.depth - row),
                               .cols = smaller(kPanelWidth, target.cols - col)};
      pack_floats({source.data + row * source.stride + col, source.stride}, piece,
                  reinterpret_cast<std::byte*>(floats));
      auto* const to =
          reinterpret_cast<uint16_t*>(panels + col / kPanelWidth * target.panel_stride) + row * kPanelWidth;
      const int64_t count = piece.depth * kPanelWidth;
      const int64_t done = convert(Stored::kFromFloat, floats, count, to);
      narrow_singly(Stored::kFromFloat, floats + done, count - done, to + done);
    }
  }
  return true;
}

template <class Stored>
int64_t panel_bytes(int64_t depth, WeightQuantization /*quantization*/) {
  return depth * kPanelWidth * int64_t{sizeof(Stored)};
}

constexpr PanelFormat kFloat16Panels{"float16", WeightType::kFloat16, panel_bytes<Float16>, pack_narrowed<Float16>};
constexpr PanelFormat kBFloat16Panels{"bfloat16", WeightType::kBFloat16, panel_bytes<BFloat16>,
                                      pack_narrowed<BFloat16>};

double cost(const GemmShape& shape) { return cycles_for(shape, static_cast<double>(shape.rows)); }

consteval GemmKernel kernel_of(const PanelFormat& format, void (*run)(const GemmBlock&)) {
  return {.name = "gemm",
          .tile = {kTileRows, kPanelWidth},
          .right = &format,
          .epilogue = RegisterEpilogue::kScaleAndAddends,
          .most_depth = kMostDepth,
          .run = run,
          .cost = cost};
}

}  // namespace

constinit const PanelFormat kFloatPanels{"float", WeightType::kFloat32, panel_bytes<float>, pack_floats};

void multiply_floats(const GemmBlock& block) { multiply_panels<float>(block); }

extern constinit const GemmKernel kFmaGemm = kernel_of(kFloatPanels, multiply_floats);
extern constinit const GemmKernel kFmaGemmOfFloat16 = kernel_of(kFloat16Panels, multiply_panels<Float16>);
extern constinit const GemmKernel kFmaGemmOfBFloat16 = kernel_of(kBFloat16Panels, multiply_panels<BFloat16>);

int64_t multiply_and_add(int64_t rounds) {
  volatile float opaque = 0;
  Tile<kTileRows, kPanelVectors> tile;
  tile.for_each([&](Vec& sum) { sum = splat(opaque); });
  const Vec factor = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    tile.for_each([&](Vec& sum) { sum = hn::MulAdd(sum, factor, factor); });
  }
  tile.for_each([&](const Vec& sum) { opaque = sum_of_lanes(sum); });
  return 2 * rounds * kTileRows * kPanelWidth;
}

}  // namespace ferrule::cpu::FERRULE_ISA
