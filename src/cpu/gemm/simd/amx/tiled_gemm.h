// What the GEMM kernels on AMX share: the walk over a block in squares of two by two tiles.
//
// They read the panels of the vector kernels, which so still serve GEMMs of a few rows. Some of a panel is fetched at a
// time into the first-level cache, in the form of tiles. The left operand streams past it from the second level.
#pragma once

#include "cpu/gemm/simd/amx/tile_registers.h"
#include "cpu/gemm/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

inline constexpr int64_t kAmxCols = kAmxRowBytes / sizeof(float);
inline constexpr int64_t kSquareCols = 2 * kAmxCols;
/// The rows of a fetched pair of tiles, or of sums, lie this far apart.
inline constexpr int64_t kSquareRowBytes = 2 * kAmxRowBytes;
inline constexpr int64_t kTilePairBytes = kAmxRows * kSquareRowBytes;
/// Rows that share a fetch, at most.
inline constexpr int64_t kMostBandRows = 256;
/// The pairs of tiles that are fetched at a time. They take half of the first-level cache.
inline constexpr int64_t kFetchedPairs = 12;
inline constexpr GemmKernel::Tile kAmxKernelTile{2 * kAmxRows, kPanelWidth};

/// Four tiles of sums, two of rows and two of columns. Each tile is loaded as soon as it is free.
template <bool kOfBytes>
class Square {
 public:
  explicit Square(int64_t rows) : tiles_(rows) {}

  HWY_INLINE void zero_sums() {
    tiles_.zero<0>();
    tiles_.zero<1>();
    tiles_.zero<2>();
    tiles_.zero<3>();
  }
  HWY_INLINE void load_sums(const std::byte* upper, const std::byte* lower) {
    tiles_.stream<0>(upper, kSquareRowBytes);
    tiles_.stream<1>(upper + kAmxRowBytes, kSquareRowBytes);
    tiles_.stream<2>(lower, kSquareRowBytes);
    tiles_.stream<3>(lower + kAmxRowBytes, kSquareRowBytes);
  }
  HWY_INLINE void store_sums(std::byte* upper, std::byte* lower) {
    tiles_.store<0>(upper, kSquareRowBytes);
    tiles_.store<1>(upper + kAmxRowBytes, kSquareRowBytes);
    tiles_.store<2>(lower, kSquareRowBytes);
    tiles_.store<3>(lower + kAmxRowBytes, kSquareRowBytes);
  }

  struct LeftTiles {
    const std::byte* upper;
    const std::byte* lower;
    int64_t stride;
  };

  HWY_INLINE void load_columns(const std::byte* pair) {
    tiles_.load<6>(pair, kSquareRowBytes);
    tiles_.load<7>(pair + kAmxRowBytes, kSquareRowBytes);
  }
  /// Each of these two replaces the tiles of one operand, and adds the four products.
  HWY_INLINE void add_with_rows(const LeftTiles& a, int64_t offset) {
    tiles_.stream<4>(a.upper + offset, a.stride);
    add<0, 4, 6>();
    add<1, 4, 7>();
    tiles_.stream<5>(a.lower + offset, a.stride);
    add<2, 5, 6>();
    add<3, 5, 7>();
  }
  HWY_INLINE void add_with_columns(const std::byte* pair) {
    tiles_.load<6>(pair, kSquareRowBytes);
    add<0, 4, 6>();
    add<2, 5, 6>();
    tiles_.load<7>(pair + kAmxRowBytes, kSquareRowBytes);
    add<1, 4, 7>();
    add<3, 5, 7>();
  }

 private:
  template <int kSums, int kLeft, int kRight>
  HWY_INLINE void add() {
    kOfBytes ? tiles_.add_byte_products<kSums, kLeft, kRight>() : tiles_.add_bfloat16_products<kSums, kLeft, kRight>();
  }

  TileRegisters tiles_;
};

/// Where a column starts in a row of its panel, if it takes four bytes there. Null beyond the last panel.
HWY_INLINE const std::byte* panel_column(const PackedMatrix& b, int64_t col) {
  if (col >= rounded_up(b.cols, kPanelWidth)) return nullptr;
  return b.data + col / kPanelWidth * b.panel_stride + col % kPanelWidth * sizeof(int32_t);
}

/// Fetches from panels whose rows are already those of tiles, and of which there are `panel_rows`.
HWY_INLINE void copy_tile_rows(const PackedMatrix& b, int64_t panel_rows, int64_t col, Range steps, std::byte* pairs) {
  for (int64_t half = 0; half < 2; ++half) {
    const std::byte* const column = panel_column(b, col + half * kAmxCols);
    std::byte* target = pairs + half * kAmxRowBytes;
    for (int64_t row = steps.begin * kAmxRows; row < steps.end * kAmxRows; ++row, target += kSquareRowBytes) {
      if (column && row < panel_rows) {
        __builtin_memcpy(target, column + row * kPanelWidth * sizeof(int32_t), kAmxRowBytes);
      } else {
        __builtin_memset(target, 0, kAmxRowBytes);
      }
    }
  }
}

/// The rows that are multiplied with each fetch, in an even number of tiles of one height. The last tiles overlap those
/// before them, so that none reaches past the end.
struct Band {
  explicit Band(Range rows)
      : rows(rows), tiles(2 * ((count() + 2 * kAmxRows - 1) / (2 * kAmxRows))), height((count() + tiles - 1) / tiles) {}

  int64_t count() const { return rows.end - rows.begin; }
  int64_t top_of(int64_t tile) const { return smaller(tile * height, count() - height); }

  Range rows;
  int64_t tiles;
  int64_t height;
};

// Asks for the next panel a little at each step, so that it arrives from memory while this one is in use.
class PanelPrefetcher {
 public:
  PanelPrefetcher(const GemmBlock& block, int64_t col, int64_t steps) {
    const int64_t panel = col / kPanelWidth;
    const void* const next =
        (panel + 1) * kPanelWidth < block.b.cols ? block.b.data + (panel + 1) * block.b.panel_stride : block.next_b;
    const int64_t share = block.b.panel_stride * kSquareCols / kPanelWidth;
    next_ = next ? static_cast<const char*>(next) + col % kPanelWidth / kSquareCols * share : nullptr;
    lines_ = next ? (share / kCacheLine + steps - 1) / steps : 0;
  }

  HWY_INLINE void step() {
    for (int64_t line = 0; line < lines_; ++line, next_ += kCacheLine) __builtin_prefetch(next_, 0, 2);
  }

 private:
  const char* next_;
  int64_t lines_;
};

/// A step takes a row of a tile from each row of `a`. `Kernel` has:
/// - `kOfBytes`, and `kPieces`: the pairs of tiles that a step fetches.
/// - `fetch(b, col, steps, pairs)`, which pads with zeros, and `add_step(square, left_tiles, offset, pairs)`.
/// - `finish(block, rows, cols, sums)`, for sums whose rows lie kSquareRowBytes apart.
template <class Kernel>
void multiply_band(const GemmBlock& block, const Band& band, const std::byte* a, int64_t steps) {
  constexpr int64_t kStepsAtOnce = kFetchedPairs / Kernel::kPieces;
  alignas(kCacheLine) std::byte pairs[kFetchedPairs * kTilePairBytes];
  alignas(kCacheLine) std::byte sums[kMostBandRows * kSquareRowBytes];
  Square<Kernel::kOfBytes> square(band.height);
  const int64_t stride = block.a.stride;
  for (int64_t col = 0; col < block.b.cols; col += kSquareCols) {
    PanelPrefetcher prefetcher(block, col, steps * band.tiles / 2);
    for (int64_t first = 0; first < steps; first += kStepsAtOnce) {
      const int64_t end = smaller(first + kStepsAtOnce, steps);
      Kernel::fetch(block.b, col, {first, end}, pairs);
      for (int64_t tile = 0; tile < band.tiles; tile += 2) {
        const int64_t tops[] = {band.top_of(tile), band.top_of(tile + 1)};
        // Sums that are not complete have rows of their own, even where tiles overlap.
        const auto place = [&](int64_t row) { return sums + row * kSquareRowBytes; };
        first == 0 ? square.zero_sums() : square.load_sums(place(tile * band.height), place((tile + 1) * band.height));
        for (int64_t step = first; step < end; ++step, prefetcher.step()) {
          Kernel::add_step(square, {a + tops[0] * stride, a + tops[1] * stride, stride}, step * kAmxRowBytes,
                           pairs + (step - first) * Kernel::kPieces * kTilePairBytes);
        }
        end == steps ? square.store_sums(place(tops[0]), place(tops[1]))
                     : square.store_sums(place(tile * band.height), place((tile + 1) * band.height));
      }
    }
    Kernel::finish(block, band.rows, {col, smaller(col + kSquareCols, block.b.cols)}, sums);
  }
}

template <class Kernel>
void multiply_on_tiles(const GemmBlock& block) {
  constexpr int64_t kElementBytes = Kernel::kOfBytes ? 1 : 2;
  const auto* const a = static_cast<const std::byte*>(block.a.data) + block.a.offset * kElementBytes;
  const int64_t steps = (block.b.depth * kElementBytes + kAmxRowBytes - 1) / kAmxRowBytes;
  const int64_t bands = (block.rows + kMostBandRows - 1) / kMostBandRows;
  for (int64_t index = 0; index < bands; ++index) {
    const Band band({index * block.rows / bands, (index + 1) * block.rows / bands});
    multiply_band<Kernel>(block, band, a + band.rows.begin * block.a.stride, steps);
  }
}

/// About the cycles of a kernel, from those that a step takes to multiply a square and to be fetched. These come from
/// Intel's figures for the instructions and from a prototype, and have not been fitted to these kernels.
HWY_INLINE double cycles_on_tiles(const GemmShape& shape, int64_t step_depth, double to_multiply, double to_fetch) {
  constexpr double kToConfigure = 300;
  constexpr double kToFinish = 150;
  const auto count = [](int64_t size, int64_t unit) {
    return static_cast<double>(rounded_up(size, unit)) / static_cast<double>(unit);
  };
  const double squares = count(shape.rows, 2 * kAmxRows);
  const double each_step = squares * to_multiply + count(shape.rows, kMostBandRows) * to_fetch;
  return static_cast<double>(shape.batch) *
         (kToConfigure +
          count(shape.cols, kSquareCols) * (count(shape.depth, step_depth) * each_step + squares * kToFinish));
}

}  // namespace ferrule::cpu::FERRULE_ISA
