// The GEMM kernel for bytes on AMX.
#include "cpu/gemm/simd/amx/tiled_gemm.h"
#include "cpu/quantized/simd/dot/int8_formats.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// A tile reads whole lines of a row. What lies past its depth meets weights of 0.
int64_t tile_row_bytes(const PackedMatrix& b) { return rounded_up(b.depth, kAmxRowBytes) + kCacheLine; }

void pack_tile_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  FERRULE_DOT_ISA::pack_byte_rows(source, rows, b, tile_row_bytes(b), packed);
}

constexpr LeftFormat kTileRowsOfBytes{tile_row_bytes, pack_tile_rows};

struct ByteWeights {
  static constexpr bool kOfBytes = true;
  static constexpr int kPieces = 1;

  static void fetch(const PackedMatrix& b, int64_t col, Range steps, std::byte* pairs) {
    copy_tile_rows(b, rounded_up(b.depth, kPanelGroup) / kPanelGroup, col, steps, pairs);
  }

  HWY_INLINE static void add_step(Square<true>& square, const Square<true>::LeftTiles& a, int64_t offset,
                                  const std::byte* pairs) {
    square.load_columns(pairs);
    square.add_with_rows(a, offset);
  }

  static void finish(const GemmBlock& block, Range rows, Range cols, const std::byte* sums) {
    for (int64_t col = cols.begin; col < cols.end; col += kAmxCols) {
      finish_byte_sums(reinterpret_cast<const int32_t*>(sums) + (col - cols.begin), kSquareCols, rows,
                       {col, smaller(col + kAmxCols, cols.end)}, block);
    }
  }
};

double cycles_with_bytes(const GemmShape& shape) { return cycles_on_tiles(shape, kAmxRowBytes, 90, 50); }

}  // namespace

extern constinit const GemmKernel kAmxInt8Gemm{.name = "amx integer gemm",
                                               .tile = kAmxKernelTile,
                                               .left = &kTileRowsOfBytes,
                                               .right = &FERRULE_DOT_ISA::kPanelsOfBytes,
                                               .epilogue = RegisterEpilogue::kBias,
                                               .run = multiply_on_tiles<ByteWeights>,
                                               .cost = cycles_with_bytes};

}  // namespace ferrule::cpu::FERRULE_ISA
