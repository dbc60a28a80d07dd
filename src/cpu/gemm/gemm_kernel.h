// A GEMM kernel is data: a tile, the forms in which it reads its operands, a microkernel and a cost. The driver in
// gemm.h runs any of them, and common/simd/gemm_kernels.cc lists them.
#pragma once

#include <cstddef>

#include "cpu/common/simd_kernels.h"

namespace ferrule::cpu {

struct GemmShape {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  int64_t taps = 1;  ///< The runs of memory that a row of the left operand is gathered from.

  double flops() const;
};

/// What the right operand holds. With kInt8 the left operand is bytes too, and otherwise it is floats.
enum class WeightType : uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kRounded,  ///< Floats, rounded as far as the kernel's accuracy allows.
  kInt8,
  kBlockQuantized
};

/// How far a kernel may round, from the least to the most.
enum class Accuracy : uint8_t {
  kFloat32,
  kTf32,
  kBFloat16,
  kInt8Activations,  ///< Each block of the left operand is rounded to bytes.
};

/// What a kernel does to its sums before it stores them. With a bias or addends it can clamp, too.
enum class RegisterEpilogue : uint8_t { kNothing, kBias, kScaleAndAddends };

/// Of quantized weights: `w = (quant - zero) * scale`.
struct WeightQuantization {
  int bits = 8;
  int64_t block_size = 0;        ///< Of block-quantized weights: a power of two, from 16 on.
  bool has_zeros = false;        ///< Without them, each zero point is the middle of the range.
  bool has_fp16_scales = false;  ///< Of block-quantized weights. It is set only where that rounds none.
};

/// The right operand of a GEMM, in the panels that its kernel reads. Without `data` it only describes a layout.
struct PackedMatrix {
  static PackedMatrix layout(const GemmKernel& kernel, int64_t depth, int64_t cols,
                             WeightQuantization quantization = {});

  PackedMatrix at(const void* memory) const;
  /// One of the matrices of this size that lie one after another.
  PackedMatrix item(int64_t index) const;
  /// The range must start at a panel, as the parts below do.
  PackedMatrix columns(Range range) const;
  /// The range must start at a multiple of `depth_unit`.
  PackedMatrix rows(Range range) const;

  int64_t byte_size() const;
  int64_t depth_unit() const;
  int64_t panel_count() const;
  /// The columns of part `index`, when the panels are shared out among `parts`.
  Range part(int64_t parts, int64_t index) const;
  /// The columns of the widest such part, with its padding.
  int64_t widest_part(int64_t parts) const;

  const GemmKernel* kernel = nullptr;
  const std::byte* data = nullptr;
  int64_t depth = 0;
  int64_t cols = 0;
  int64_t panel_stride = 0;  ///< In bytes.
  WeightQuantization quantization{};
  /// Of a format that `is_balanced`: the panels hold each row divided by its scale, and the left operand is multiplied
  /// by it. Null stands for ones.
  const float* row_scales = nullptr;
  /// Any kernel that reads its format, and is this accurate, may multiply with it.
  Accuracy accuracy = Accuracy::kFloat32;
};

/// Rows of the left operand. They lie `stride` elements apart, or else each is made of `taps` runs that a table finds.
struct LeftRows {
  const void* data = nullptr;
  int64_t stride = 0;
  int64_t taps = 1;
  const float* const* table = nullptr;  ///< Run `t` of row `r` starts at `table[t * rows + r] + offset`.
  int64_t offset = 0;
  const float* padding = nullptr;  ///< The entry of the table for a run of zeros, which a kernel need not read.
  bool is_signed = false;          ///< Of bytes.
  /// Whether what is tiny beside the rest of its row is sure not to matter, as among the weights of a softmax.
  bool may_drop_tiny = false;
};

/// What becomes of the 32-bit sums of an integer GEMM. They are exact on every instruction set, and wrap.
struct OutputStage {
  enum class Kind : uint8_t {
    kIntegers,
    kFloats,  ///< `clamp(sum * scale + addend)`
    kQuants,  ///< Bytes: `round(clamp(sum * scale)) + output_zero`. The clamp must keep them in range.
  };

  Kind kind = Kind::kIntegers;
  int32_t input_zero = 0;         ///< Plus 128, if the left operand is signed.
  const int32_t* bias = nullptr;  ///< It is added to the sums of each column.
  const float* scales = nullptr;  ///< One for each column, or one for all if `scale_step` is 0.
  int64_t scale_step = 0;
  float divisor = 1;  ///< Of the scales.
  int32_t output_zero = 0;
};

/// `c = clamp(scale * a × b + addends)`, on one thread.
struct GemmBlock {
  int64_t rows = 0;
  LeftRows a{};  ///< With a left format: packed rows, whose stride is in bytes and whose offset is along the depth.
  PackedMatrix b{};
  const void* next_b = nullptr;  ///< The first panel of the block that comes next, to prefetch.
  /// Whether `b` is a short run of memory that is in no cache, so that even a few rows must prefetch the next.
  bool is_cold = false;
  MutableRows c{};  ///< With an output stage, it points at and counts in the elements that this makes.
  float scale = 1;
  Rows addends[2]{};  ///< Either may be `c` itself.
  Clamp clamp{};
  OutputStage output_stage{};
  std::byte* scratch = nullptr;
};

/// The form in which a kernel reads its left operand, if it cannot read that where it lies.
struct LeftFormat {
  int64_t (*row_bytes)(const PackedMatrix& b);
  void (*pack)(const LeftRows& source, int64_t rows, const PackedMatrix& b, std::byte* packed);
};

/// Columns of bytes, each of which is [channels][taps] and is packed as [taps][channels].
struct ByteColumns {
  const uint8_t* data = nullptr;
  bool is_signed = false;
  int64_t column_stride = 0;
  int64_t channel_stride = 0;  ///< Taps are neighbours.
  int64_t taps = 1;
  const int32_t* zeros = nullptr;  ///< One for each column.
};

/// Block-quantized columns as MatMulNBits keeps them: each array has one column after another, padded to whole bytes.
struct BlockQuantizedColumns {
  const uint8_t* quants = nullptr;
  const void* scales = nullptr;  ///< Of the type that the panels hold.
  const uint8_t* zeros = nullptr;
};

/// The form of a right operand. A panel holds all that a kernel needs for its columns, and is padded with zeros.
struct PanelFormat {
  const char* name;  ///< It tells apart the packed forms of one constant.
  WeightType type;
  int64_t (*panel_bytes)(int64_t depth, WeightQuantization quantization);
  /// The one of these that suits the type writes all of `target`, at `panels`. That for floats returns whether it has
  /// kept the kernel's accuracy.
  bool (*pack_floats)(Rows source, const PackedMatrix& target, std::byte* panels) = nullptr;
  void (*pack_bytes)(const ByteColumns& source, const PackedMatrix& target, std::byte* panels) = nullptr;
  void (*pack_blocks)(const BlockQuantizedColumns& source, const PackedMatrix& target, std::byte* panels) = nullptr;
  /// A panel can be cut only at multiples of this.
  int64_t depth_unit = 1;
  /// Whether it rounds each weight relative to others of its column. Constant weights are then surveyed first.
  bool is_balanced = false;
};

/// The pieces into which a block is cut start at multiples of this depth.
inline constexpr int64_t kUnitOfDepthPieces = 32;

struct GemmKernel {
  /// The sums that it keeps in registers. A panel is as wide as the tile.
  struct Tile {
    int64_t rows;
    int64_t cols;
  };

  const char* name;  ///< As `ferrule profile` shows it.
  Accuracy accuracy = Accuracy::kFloat32;
  Tile tile;
  const LeftFormat* left = nullptr;
  const PanelFormat* right;
  RegisterEpilogue epilogue;
  /// Deeper blocks are cut into pieces, each of which takes the last as its addend. With 0 they are never cut.
  int64_t most_depth = 0;
  /// The scratch memory that a block needs for each step of its depth, in bytes.
  int64_t scratch_per_depth = 0;
  /// Each sum must be made in an order that depends on neither the rows nor the columns of the block.
  void (*run)(const GemmBlock& block);
  /// About the cycles that a shape takes on one core, or infinity if the kernel cannot run it.
  double (*cost)(const GemmShape& shape);
};

}  // namespace ferrule::cpu
