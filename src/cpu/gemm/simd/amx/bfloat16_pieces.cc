// Weights stay floats, and are split as they are fetched. A packed row has all its high pieces, then its middle ones,
// and so on, and at its end a flag.
//
// The pieces of an infinity are NaN, and the unit takes denormals as zero. So a row whose size is extreme holds its
// floats instead. FMA works out its sums, and also any other sum that has not come out finite.
#include "cpu/gemm/simd/amx/bfloat16_pieces.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int64_t kStepDepth = kAmxRowBytes / sizeof(uint16_t);
static_assert(kUnitOfDepthPieces % kStepDepth == 0);
// Bounds on the sum of a row's magnitudes.
constexpr float kLeastRowSize = 0x1p-40F;
constexpr float kLargestRowSize = 0x1p40F;

// Each piece is in the upper half of its lanes. The first is cut off and not rounded, so that it never overflows.
template <int kPieces>
HWY_INLINE void split(Vec x, Ints (&pieces)[kPieces]) {
  if constexpr (kPieces == 1) {
    pieces[0] = hn::ShiftLeft<16>(hn::PromoteTo(kIntegers, to_bfloat16(x)));
  } else {
    FERRULE_UNROLL for (int i = 0; i < kPieces; ++i) {
      pieces[i] = hn::And(hn::BitCast(kIntegers, x) + splat_int(i == 1 ? 0x8000 : 0), splat_int(~0xFFFF));
      x -= hn::BitCast(kFloats, pieces[i]);
    }
  }
}

HWY_INLINE Ints lower_half(Ints piece) {
  return hn::BitCast(kIntegers, hn::ShiftRight<16>(hn::BitCast(kWords, piece)));
}

// The pieces of each kind have a line to spare, since they are written as whole vectors.
template <int kPieces>
int64_t split_row_bytes(const PackedMatrix& b) {
  return kPieces * kBFloat16Rows.row_bytes(b) + kCacheLine;
}

template <int kPieces>
struct SplitRow {
  HWY_INLINE static int64_t piece_stride(int64_t row_bytes) { return (row_bytes - kCacheLine) / kPieces; }

  bool holds_floats() const { return data[row_bytes - 1] != std::byte{0}; }

  float operator[](int64_t k) const {
    if (holds_floats()) return reinterpret_cast<const float*>(data)[k];
    float sum = 0;
    for (int i = 0; i < kPieces; ++i)
      sum += __builtin_bit_cast(
          float, uint32_t{reinterpret_cast<const uint16_t*>(data + i * piece_stride(row_bytes))[k]} << 16);
    return sum;
  }

  const std::byte* data;
  int64_t row_bytes;
};

template <int kPieces>
void split_rows(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed) {
  const int64_t row_bytes = split_row_bytes<kPieces>(b);
  const int64_t piece_stride = SplitRow<kPieces>::piece_stride(row_bytes);
  const int64_t depth = b.depth;
  const hn::Rebind<uint16_t, Floats> narrow;
  for (int64_t row = 0; row < rows; ++row, packed += row_bytes) {
    const auto place = [&](int piece, int64_t k) {
      return reinterpret_cast<uint16_t*>(packed + piece * piece_stride) + k;
    };
    Vec magnitudes = zero();
    for_each_piece(
        source, rows, row, depth, {0, depth}, [&](const float* x, int64_t start, int64_t count) FERRULE_INLINED {
          for_each_vector(count, [&](int64_t k, auto lanes) FERRULE_INLINED {
            const Vec values = lanes.load(x + k);
            magnitudes += hn::Abs(values);
            Ints pieces[kPieces];
            split(values, pieces);
            FERRULE_UNROLL for (int i = 0; i < kPieces; ++i) hn::StoreU(
                hn::TruncateTo(narrow, hn::BitCast(kWords, lower_half(pieces[i]))), narrow, place(i, start + k));
          });
        });
    for (int i = 0; i < kPieces; ++i) __builtin_memset(place(i, depth), 0, kAmxRowBytes);
    const float size = sum_of_lanes(magnitudes);
    const bool is_moderate = size < kLargestRowSize && (size > kLeastRowSize || size == 0 || source.may_drop_tiny);
    packed[row_bytes - 1] = is_moderate ? std::byte{0} : std::byte{1};
    if (!is_moderate) copy_row(source, rows, row, depth, reinterpret_cast<float*>(packed));
  }
}

template <int kPieces>
HWY_NOINLINE Vec mended(Vec sums, SplitRow<kPieces> row, const GemmBlock& block, int64_t col) {
  const auto* const weights = reinterpret_cast<const float*>(panel_column(block.b, col));
  Vec exact = zero();
  for (int64_t k = 0; k < block.b.depth; ++k)
    exact = hn::MulAdd(splat(row[block.a.offset + k]), Whole::load(weights + k * kPanelWidth), exact);
  return row.holds_floats() ? exact : hn::IfThenElse(hn::Abs(sums) < splat(kInfinity), sums, exact);
}

template <int kPieceCount>
struct FloatPieces {
  static constexpr bool kOfBytes = false;
  static constexpr int kPieces = kPieceCount;

  static void fetch(const PackedMatrix& b, int64_t col, Range steps, std::byte* pairs) {
    for (int64_t lane = 0; lane < kSquareCols; lane += kLanes) {
      const auto* const column = reinterpret_cast<const float*>(panel_column(b, col + lane));
      const int64_t depth = column ? b.depth : 0;
      for (int64_t step = steps.begin; step < steps.end; ++step) {
        std::byte* target = pairs + (step - steps.begin) * kPieces * kTilePairBytes + lane * sizeof(int32_t);
        for (int64_t k = step * kStepDepth; k < (step + 1) * kStepDepth; k += 2, target += kSquareRowBytes) {
          Ints even[kPieces];
          Ints odd[kPieces];
          split(k < depth ? Whole::load(column + k * kPanelWidth) : zero(), even);
          split(k + 1 < depth ? Whole::load(column + (k + 1) * kPanelWidth) : zero(), odd);
          FERRULE_UNROLL for (int i = 0; i < kPieces; ++i) hn::StoreU(
              hn::Or(lower_half(even[i]), odd[i]), kIntegers, reinterpret_cast<int32_t*>(target + i * kTilePairBytes));
        }
      }
    }
  }

  // In this order each product needs the tiles of only one operand anew.
  HWY_INLINE static void add_step(Square<false>& square, const Square<false>::LeftTiles& a, int64_t offset,
                                  const std::byte* pairs) {
    const auto with_rows = [&](int piece) FERRULE_INLINED {
      square.add_with_rows(a, offset + piece * SplitRow<kPieces>::piece_stride(a.stride));
    };
    const auto with_columns = [&](int piece)
                                  FERRULE_INLINED { square.add_with_columns(pairs + piece * kTilePairBytes); };
    square.load_columns(pairs);
    if constexpr (kPieces == 3) with_rows(2);
    if constexpr (kPieces >= 2) with_rows(1);
    if constexpr (kPieces == 3) with_columns(1);
    with_rows(0);
    if constexpr (kPieces >= 2) with_columns(kPieces - 1);
    if constexpr (kPieces == 3) with_columns(0);
  }

  static void finish(const GemmBlock& block, Range rows, Range cols, const std::byte* sums) {
    Strip strip{.epilogue = EpilogueFlags(block)};
    for (strip.row = rows.begin; strip.row < rows.end; ++strip.row, sums += kSquareRowBytes) {
      for (strip.col = cols.begin; strip.col < cols.end; strip.col += kLanes) {
        Vec sum = Whole::load(reinterpret_cast<const float*>(sums) + (strip.col - cols.begin));
        if constexpr (kPieces > 1) {
          const SplitRow<kPieces> row{static_cast<const std::byte*>(block.a.data) + strip.row * block.a.stride,
                                      block.a.stride};
          if (row.holds_floats() || !hn::AllTrue(kFloats, hn::Abs(sum) < splat(kInfinity)))
            sum = mended(sum, row, block, strip.col);
        }
        Tile<1, 1>{{{sum}}}.finish(block, strip);
      }
    }
  }
};

struct BFloat16Weights : FloatPieces<1> {
  static void fetch(const PackedMatrix& b, int64_t col, Range steps, std::byte* pairs) {
    copy_tile_rows(b, (b.depth + 1) / 2, col, steps, pairs);
  }
};

double cycles_with_bfloat16_weights(const GemmShape& shape) {
  return cycles_on_tiles(shape, kStepDepth, 90, 50) + cycles_to_round(shape);
}

}  // namespace

constinit const LeftFormat kSplitRows[]{{split_row_bytes<2>, split_rows<2>}, {split_row_bytes<3>, split_rows<3>}};

template <int kPieces>
void multiply_float_pieces(const GemmBlock& block) {
  multiply_on_tiles<FloatPieces<kPieces>>(block);
}
template void multiply_float_pieces<1>(const GemmBlock& block);
template void multiply_float_pieces<2>(const GemmBlock& block);
template void multiply_float_pieces<3>(const GemmBlock& block);

extern constinit const GemmKernel kAmxSixProducts = float_pieces_kernel<3>("amx gemm, six products");
extern constinit const GemmKernel kAmxThreeProducts = float_pieces_kernel<2>("amx gemm, three products");
extern constinit const GemmKernel kAmxOneProduct{.name = "amx gemm, one product",
                                                 .accuracy = Accuracy::kBFloat16,
                                                 .tile = kAmxKernelTile,
                                                 .left = &kBFloat16Rows,
                                                 .right = &kBFloat16Groups,
                                                 .epilogue = RegisterEpilogue::kScaleAndAddends,
                                                 .run = multiply_on_tiles<BFloat16Weights>,
                                                 .cost = cycles_with_bfloat16_weights};

}  // namespace ferrule::cpu::FERRULE_ISA
