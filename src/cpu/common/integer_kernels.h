// The SIMD kernels that multiply integers. Sums are exact on every instruction set: none lets a sum
// saturate. Like any 32-bit sum they wrap.
#pragma once

#include "cpu/common/simd_kernels.h"

namespace ferrule::cpu {

/// What becomes of a block of sums. First `offsets[c]` is added, and `row_sums[r] * row_factors[c]` if there are any.
/// The arrays of the columns, other than `bias`, are padded to whole panels.
struct OutputStage {
  enum class Kind : uint8_t {
    kIntegers,
    kFloats,  ///< `clamp(sum * scales[c] + bias[c])`
    kQuants,  ///< Bytes: `round(clamp(sum * scales[c])) + zero`. The clamp must keep them in range.
  };

  Kind kind = Kind::kIntegers;
  const int32_t* offsets = nullptr;
  const int32_t* row_sums = nullptr;
  const int32_t* row_factors = nullptr;
  const float* scales = nullptr;
  const float* bias = nullptr;  ///< May be null.
  Clamp clamp{};
  int32_t zero = 0;
  void* result = nullptr;
  int64_t result_stride = 0;  ///< In elements.
};

/// Prepared rows times signed bytes. Those are packed in panels of `panel_width` columns: for each `group` of the
/// depth, the bytes of one column and then those of the next.
struct IntegerBlock {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;  ///< A multiple of `kIntegerDepthUnit`.
  const void* a = nullptr;
  const int8_t* b = nullptr;
  const void* next_b = nullptr;  ///< The first panel of the block that comes next, to prefetch.
  OutputStage output_stage{};
  /// Only where `pairs_saturate`. For each panel: the numbers of its coupled and of its small groups, and then where in
  /// the depth the coupled, the small and the other groups start. In a small group no two neighbouring weights, times
  /// any bytes, leave 16 bits. Two coupled groups do not even together.
  const int32_t* schedule = nullptr;
};

inline constexpr int64_t kIntegerDepthUnit = 4;
inline constexpr int64_t kScheduleHead = 2;

/// Floats that have been made signed bytes, block by block, to be multiplied with weights of 4 bits.
struct BlockQuantizedRows {
  int8_t* quants = nullptr;  ///< [rows][depth], in an order of the kernels' own.
  float* scales = nullptr;   ///< [rows][blocks]
  float* sums = nullptr;     ///< [rows][blocks], of the quantized values.
  int64_t depth = 0;         ///< Whole blocks.
  int64_t block_size = 0;    ///< 16 or 32. It divides that of the weights.
};

struct IntegerKernels {
  int64_t group;
  /// Of one element of a prepared row.
  int64_t quant_bytes;
  /// A prepared element is an unsigned byte, or a signed one plus 128, less this.
  int32_t quant_offset;
  /// Whether the quickest multiplication saturates on large weights, which must then be taken one at a time.
  bool pairs_saturate;

  /// Brings rows of bytes into the form that `gemm` reads, each padded to `padded_depth`. `row_sums` may be null.
  void (*prepare)(const uint8_t* x, int64_t stride, int64_t rows, int64_t depth, bool is_signed, int64_t padded_depth,
                  void* prepared, int32_t* row_sums);
  void (*gemm)(const IntegerBlock& block);
  /// Ends sums that are whole floats. It may read a panel past the end of a row.
  void (*finish)(Rows sums, int64_t rows, int64_t cols, const OutputStage& output_stage);

  /// Makes one row of `target` from as many floats.
  void (*quantize_blocks)(const float* x, int64_t row, const BlockQuantizedRows& target);
  /// `c = a × panel` for rows [first, first + rows). It writes whole rows of the panel's width.
  void (*multiply_nibbles)(const BlockQuantizedRows& a, int64_t first, int64_t rows, const BlockQuantizedPanel& panel,
                           MutableRows c);
};

}  // namespace ferrule::cpu
