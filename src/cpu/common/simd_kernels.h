// The boundary between planning code, which is compiled once, and the code in simd/, which is compiled for each
// instruction set. Every kernel here runs on the calling thread, and touches no memory beyond its operands.
#pragma once

#include <cstdint>

#include "core/opcode.h"
#include "core/quantization.h"

namespace ferrule {
enum class Isa : uint8_t;
struct OptimizerStep;
}  // namespace ferrule

namespace ferrule::cpu {

/// The floats in the widest vector of any instruction set.
inline constexpr int64_t kMaxLanes = 16;
inline constexpr float kInfinity = __builtin_huge_valf();

/// The indices [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// A matrix whose rows are contiguous. A stride of 0 repeats one row.
struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
};

struct MutableRows {
  float* data = nullptr;
  int64_t stride = 0;
};

/// Limits for results. NaN passes through.
struct Clamp {
  float low = -kInfinity;
  float high = kInfinity;
};

/// One operator over a block. `result` may be one of the arguments.
struct PointwiseBlock {
  /// With a `step` of 0, a row is one value, which lies at its start `kMaxLanes` times over.
  struct Argument {
    const float* data = nullptr;
    int64_t stride = 0;
    int64_t step = 1;
  };

  Opcode opcode = Opcode::kCopy;
  float alpha = 0;
  float beta = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  Argument arguments[3]{};
  MutableRows result{};
};

/// One output row of a depthwise convolution. Channels are contiguous.
struct DepthwiseRow {
  const float* const* inputs =
      nullptr;  ///< For each row of the kernel, the input row under it, or null in the padding.
  int64_t kernel_rows = 0;
  int64_t input_width = 0;
  int64_t input_pixel_stride = 0;
  const float* weights = nullptr;  ///< [kernel_rows][taps][weight_stride]
  int64_t weight_stride = 0;
  int64_t taps = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  int64_t channels = 0;
  int64_t output_width = 0;
  MutableRows output{};  ///< A row for each pixel.
  const float* bias = nullptr;
  Clamp clamp{};
};

/// Winograd's F(outputs, taps).
struct WinogradForm {
  int outputs = 1;
  int taps = 1;
};

/// One tile of an image whose channels are contiguous. An input has at least a vector of them.
struct WinogradTile {
  struct Side {
    WinogradForm form{};
    Range inside{};  ///< The tile may reach beyond the image.
    int64_t stride = 0;
  };

  /// Both have F(2, 3) or F(4, 3). Or else the first has F(1, 1), and the second F(4, 3) or a form of eight points.
  Side down{};
  Side across{};
  int64_t offset = 0;  ///< Of its first pixel.
  int64_t channels = 0;
  int64_t point_stride = 0;  ///< Between the tile's points in the transformed domain.
};

/// To or from float.
enum class Conversion : uint8_t {
  kFromBool,
  kFromUInt8,
  kFromInt8,
  kToByte,  ///< Signed or not, since Cast wraps.
  kFromInt32,
  kFromFloat16,
  kToFloat16,
  kFromBFloat16,
  kToBFloat16
};

enum class Reduction : uint8_t { kSum, kSumOfSquares, kMax, kMin };

/// For each row or column of a matrix: the sum of its magnitudes, and how many of them are not 0.
struct Magnitudes {
  float* sums;
  float* nonzeros;
};

/// The state of softmaxes whose rows arrive in pieces. Each array has an element for each row.
struct OnlineSoftmax {
  float* maxima;   ///< They start at the lowest finite float, so that a piece of all -infinity does not give NaN.
  float* sums;     ///< They start at 0.
  float* factors;  ///< Set to what the earlier pieces must be multiplied by, now that the maxima have grown.
};

/// The most filters that `convolve_planes` takes.
inline constexpr int64_t kPlanarFiltersAtOnce = 4;

/// Two vectors of doubles, where a vector has so many floats.
constexpr int64_t double_panel_width(int64_t lanes) { return lanes > 1 ? lanes : 2; }

struct GemmKernel;
struct GemmBlock;

struct SimdKernels {
  int64_t lanes;
  /// The GEMM kernels that this processor can run. A null pointer ends the list.
  const GemmKernel* const* gemm_kernels = nullptr;

  void (*pointwise)(const PointwiseBlock& block);
  /// A kMul, a kAdd of the third argument and a kClamp, in one pass and with the same roundings. The opcode is not
  /// read.
  void (*scale_and_shift)(const PointwiseBlock& block);
  void (*depthwise)(const DepthwiseRow& row);
  /// `y[f][i] = sum(filters[f][k] * runs[k][i] for each k)`, for `count` filters. The length is rounded up to vectors.
  void (*convolve_planes)(const float* const* runs, int64_t depth, Rows filters, int64_t count, int64_t length,
                          MutableRows y);

  /// Transforms `count` filters, given as a row for each tap, into a row for each point. A null row is zeros.
  void (*winograd_weights)(WinogradForm down, WinogradForm across, int64_t count, const float* const* taps,
                           MutableRows points);
  void (*winograd_input)(const WinogradTile& tile, const float* image, float* points);
  void (*winograd_output)(const WinogradTile& tile, const float* points, const float* bias, Clamp clamp, float* image);
  /// The transposes of that and of `winograd_weights`, for F(4, 3) on both axes and for whole vectors of channels.
  void (*winograd_output_gradient)(const WinogradTile& tile, const float* image, float* points);
  void (*winograd_weight_gradient)(int64_t count, Rows points, MutableRows taps);

  void (*softmax)(const float* x, int64_t count, float* y);
  void (*log_softmax)(const float* x, int64_t count, float* y);
  /// Replaces a piece of each row by `exp(x - maximum)`.
  void (*continue_softmax)(MutableRows x, int64_t rows, int64_t cols, const OnlineSoftmax& state);
  void (*scale_rows)(MutableRows x, int64_t rows, int64_t cols, const float* factors);
  /// Without `centered`, the mean is taken as 0. `bias` may be null. With a `step` of 0, it and `scale` are one value.
  void (*normalize)(const float* x, int64_t count, bool centered, float epsilon, const float* scale, const float* bias,
                    int64_t step, float* y);

  float (*reduce_row)(Reduction reduction, const float* x, int64_t count);
  /// `y[c] = scale * reduce(x[r][c] for each r)`.
  void (*reduce_columns)(Reduction reduction, Rows x, int64_t rows, int64_t cols, float scale, float* y);
  /// The same, for rows that lie anywhere.
  void (*reduce_scattered)(Reduction reduction, const float* const* x, int64_t rows, int64_t cols, float scale,
                           float* y);
  /// Adds to both tallies.
  void (*tally)(Rows x, int64_t rows, int64_t cols, Magnitudes of_rows, Magnitudes of_cols);
  /// `y[c] = sum(weights[r] * x[r][c] for each r)`.
  void (*blend)(const float* const* x, const float* weights, int64_t rows, int64_t cols, float* y);

  /// `y[c][r] = x[r][c]`. It moves bits, so it serves every 4-byte type.
  void (*transpose)(Rows x, int64_t rows, int64_t cols, MutableRows y);
  /// Returns how many of the elements it has converted, from the first on. It may be none.
  int64_t (*convert)(Conversion conversion, const void* source, int64_t count, void* target);

  /// Rounds to the nearest quantized value, and saturates. NaN becomes 0.
  void (*quantize)(const float* x, int64_t count, Quantization quantization, uint8_t* y);
  void (*quantize_to_16_bits)(const float* x, int64_t count, Quantization quantization, uint16_t* y);
  void (*dequantize)(const uint8_t* x, int64_t count, Quantization quantization, float* y);
  /// `y[i] = table[x[i]]`. `y` may be `x`.
  void (*look_up)(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y);
  /// Widens `range` to hold every element. Both ends become NaN if one is.
  void (*extend_range)(const float* x, int64_t count, Clamp& range);

  /// Takes sums that are whole floats through the output stage of a block, of which `a` and `b` are not read.
  void (*finish_sums)(Rows sums, int64_t cols, const GemmBlock& block);

  /// `y[v][r] = sum(x[r][c] * vectors[v][c] for each c)`, for `count` vectors.
  void (*gemv)(Rows x, int64_t rows, int64_t cols, Rows vectors, int64_t count, MutableRows y);
  /// `y[v][c] = sum(weights[v][r] * x[r][c] for each r)`, for `count` rows of weights.
  void (*gemv_transposed)(Rows x, int64_t rows, int64_t cols, Rows weights, int64_t count, MutableRows y);
  /// `sums[r][c] += sum(a[r][k] * panel[k][c] for each k)`. The rows of the last two have `double_panel_width`
  /// elements.
  void (*multiply_doubles)(const double* a, int64_t a_stride, int64_t rows, int64_t depth, const double* panel,
                           double* sums);
  /// `c = a × panel`, where each word holds two 16-bit neighbours along the depth. The panel is two vectors wide.
  void (*multiply_pairs)(const int32_t* a, int64_t rows, int64_t pairs, const int32_t* panel, int64_t cols, int32_t* c,
                         int64_t c_stride);
  /// Turns each pair of `x[i]` and `x[pairs + i]` by an angle of its own.
  void (*rotate_halves)(const float* x, int64_t pairs, const float* cosines, const float* sines, float* y);

  /// Takes the step for the elements [begin, end).
  void (*optimize)(const OptimizerStep& step, int64_t begin, int64_t end);
  /// `sums[r][c] += addends[c]`, for the first `r` at which `x[r][c]` is largest.
  void (*add_at_maxima)(const float* const* x, float* const* sums, int64_t rows, int64_t cols, const float* addends);
  /// `sums[c] += sum(a[r][c] * b[r][c] for each r)`.
  void (*add_products)(Rows a, Rows b, int64_t rows, int64_t cols, float* sums);
  /// Turns the gradient of a softmax's result into `scale` times that of its input.
  void (*softmax_gradient)(const float* y, int64_t count, float scale, float* gradient);
  /// The gradient of the input of `normalize`. That of the scale is added to `of_scale`.
  void (*normalize_gradient)(const float* x, const float* gradient, int64_t count, bool centered, float epsilon,
                             const float* scale, float* of_x, float* of_scale);
  /// One row of one step of ops/fused/training_steps.h. `of_cell` is taken from after the step to before it.
  void (*lstm_gradient)(const float* saved, int64_t hidden, const float* of_state, float* of_cell, float* of_gates);
  /// The same. `of_state` is left with the part that does not pass through the weights.
  void (*gru_gradient)(const float* saved, int64_t hidden, float* of_state, float* of_gates, float* of_products);

  /// Keeps the multipliers as busy as they can be, to measure them. Returns the operations done.
  int64_t (*multiply_and_add)(int64_t rounds);
};

/// Narrows floats one at a time, for what `SimdKernels::convert` leaves. The conversion is to one of the 16-bit floats.
void narrow_singly(Conversion conversion, const float* source, int64_t count, uint16_t* target);
/// Narrows all of them to float16.
void narrow_to_fp16(const SimdKernels& simd, const float* source, int64_t count, uint16_t* target);

/// The kernels for an instruction set that this processor supports.
const SimdKernels& simd_kernels(Isa isa);

}  // namespace ferrule::cpu
