// What the GEMM kernels on the vector units share: the walk over a block in strips of register tiles, and the epilogue.
#pragma once

#include "cpu/gemm/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

/// The rows of a panel that an inner loop takes at each step.
inline constexpr int64_t kUnroll = 4;

// Decided in advance: a float kept at hand to compare with would take a register from the tile.
struct EpilogueFlags {
  explicit EpilogueFlags(const GemmBlock& block)
      : scales(block.scale != 1), raises(block.clamp.low != -kInfinity), lowers(block.clamp.high != kInfinity) {}

  bool scales;
  bool raises;
  bool lowers;
};

// Tiles of one size, each below the last.
struct Strip {
  EpilogueFlags epilogue;
  int64_t row = 0;
  int64_t tiles = 0;
  int64_t col = 0;
  const void* b = nullptr;
  // The next panel is fetched a little at each step, so that it arrives from memory while this one is in use.
  const char* prefetch = nullptr;
  int64_t prefetch_step = 0;
};

template <int kRows, int kVectors>
struct Tile {
  Vec sums[kRows][kVectors];

  template <class Body>
  HWY_INLINE void for_each(Body body) {
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r) {
      FERRULE_UNROLL for (int v = 0; v < kVectors; ++v) body(sums[r][v]);
    }
  }

  // Calls `body(sum, address, lanes)` for each sum and its place in a matrix.
  template <class Float, class Lanes, class Body>
  HWY_INLINE void for_each_place(Float* row, int64_t stride, Lanes last, Body body) {
    FERRULE_UNROLL for (int r = 0; r < kRows; ++r, step(row, stride)) {
      FERRULE_UNROLL for (int v = 0; v + 1 < kVectors; ++v) body(sums[r][v], row + v * kLanes, Whole());
      body(sums[r][kVectors - 1], row + (kVectors - 1) * kLanes, last);
    }
  }

  template <class Lanes>
  HWY_INLINE void finish(const GemmBlock& block, const Strip& strip, Lanes last) {
    if (strip.epilogue.scales) {
      const Vec scale = splat(block.scale);
      for_each([&](Vec& sum) { sum *= scale; });
    }
    FERRULE_UNROLL for (const Rows& addend : block.addends) {
      if (addend.data == nullptr) continue;
      for_each_place(addend.data + strip.row * addend.stride + strip.col, addend.stride, last,
                     [](Vec& sum, const float* source, auto lanes) { sum += lanes.load(source); });
    }
    if (strip.epilogue.raises) {
      const Vec low = splat(block.clamp.low);
      for_each([&](Vec& sum) { sum = at_least(sum, low); });
    }
    if (strip.epilogue.lowers) {
      const Vec high = splat(block.clamp.high);
      for_each([&](Vec& sum) { sum = at_most(sum, high); });
    }
    for_each_place(block.c.data + strip.row * block.c.stride + strip.col, block.c.stride, last,
                   [](Vec sum, float* target, auto lanes) { lanes.store(sum, target); });
  }

  HWY_INLINE void finish(const GemmBlock& block, const Strip& strip) {
    const int64_t last_lanes = block.b.cols - strip.col - (kVectors - 1) * kLanes;
    HWY_LIKELY(last_lanes >= kLanes) ? finish(block, strip, Whole()) : finish(block, strip, Partial{last_lanes});
  }
};

HWY_INLINE void prefetch_step_of_panel(const char* ahead) {
  FERRULE_UNROLL for (int64_t line = 0; line < (kPanelWidth + 15) / 16; ++line)
      __builtin_prefetch(ahead + line * kCacheLine, 0, 2);
}

template <class Microkernel, int kRows = kTileRows, int kVectors = kPanelVectors>
HWY_INLINE void multiply_strip_of(int64_t rows, int64_t vectors, const GemmBlock& block, Strip& strip) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip_of<Microkernel, kRows - 1, kVectors>(rows, vectors, block, strip);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_strip_of<Microkernel, kRows, kVectors - 1>(rows, vectors, block, strip);
  }
  Microkernel::template multiply<kRows, kVectors>(block, strip);
}

/// Multiplies some rows of a block, from a column on. The microkernel has `multiply<kRows, kVectors>(block, strip)`,
/// which takes a strip to its end, and the `kRowBytes` of a row of its panels.
template <class Microkernel>
void multiply_in_strips(const GemmBlock& block, Range rows, int64_t col = 0) {
  // Rows are shared out evenly, since a tile of one or two would run at a fraction of the speed.
  const int64_t count = rows.end - rows.begin;
  const int64_t tiles = (count + kTileRows - 1) / kTileRows;
  const int64_t short_height = count / tiles;
  const int64_t tall_tiles = count % tiles;
  const int64_t prefetch_step = (kUnroll * Microkernel::kRowBytes + tiles - 1) / tiles;
  for (; col < block.b.cols; col += kPanelWidth) {
    const int64_t vectors = (smaller(kPanelWidth, block.b.cols - col) + kLanes - 1) / kLanes;
    const std::byte* const b = block.b.data + col / kPanelWidth * block.b.panel_stride;
    // One tile only streams, which the processor's own prefetching does faster once it has started.
    const void* const next = tiles == 1 && !block.is_cold       ? nullptr
                             : col + kPanelWidth < block.b.cols ? b + block.b.panel_stride
                                                                : block.next_b;
    Strip strip{.epilogue = EpilogueFlags(block),
                .row = rows.begin,
                .tiles = tall_tiles,
                .col = col,
                .b = b,
                .prefetch = static_cast<const char*>(next ? next : b),
                .prefetch_step = next ? prefetch_step : 0};
    if (tall_tiles > 0) multiply_strip_of<Microkernel>(short_height + 1, vectors, block, strip);
    strip.tiles = tiles - tall_tiles;
    multiply_strip_of<Microkernel>(short_height, vectors, block, strip);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
