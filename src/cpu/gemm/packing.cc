#include "cpu/gemm/packing.h"

#include <algorithm>
#include <limits>

#include "core/check.h"

namespace ferrule::cpu {
namespace {

// Weights are packed before the rows that they will meet are known.
constexpr int64_t kManyRows = 256;

const GemmKernel& cheapest_kernel(const SimdKernels& simd, const GemmShape& shape, Accuracy accuracy,
                                  FunctionRef<bool(const PanelFormat&)> suits) {
  const GemmKernel* cheapest = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (const GemmKernel* const* kernel = simd.gemm_kernels; *kernel; ++kernel) {
    if ((*kernel)->accuracy > accuracy || !suits(*(*kernel)->right)) continue;
    if (const double cost = (*kernel)->cost(shape); cost < least) {
      least = cost;
      cheapest = *kernel;
    }
  }
  if (cheapest == nullptr) fail(ErrorCode::kInternal, "no GEMM kernel takes these operands");
  return *cheapest;
}

// Only packing writes to a matrix, and it is given one whose memory is its to fill.
std::byte* memory_of(const PackedMatrix& matrix) { return const_cast<std::byte*>(matrix.data); }

}  // namespace

PackedMatrix matrix_layout(const SimdKernels& simd, int64_t depth, int64_t cols, WeightType type,
                           WeightQuantization quantization) {
  const GemmKernel& kernel = cheapest_kernel(simd, {1, kManyRows, cols, depth}, Accuracy::kFloat32,
                                             [&](const PanelFormat& format) { return format.type == type; });
  return with_cheapest_kernel(simd, PackedMatrix::layout(kernel, depth, cols, quantization), 1);
}

PackedMatrix rounded_layout(const SimdKernels& simd, int64_t depth, int64_t cols, Accuracy accuracy, WeightType type,
                            bool may_balance, int64_t taps) {
  const auto suits = [&](const PanelFormat& format) {
    return format.type == type || (format.type == WeightType::kRounded && (may_balance || !format.is_balanced));
  };
  PackedMatrix matrix =
      PackedMatrix::layout(cheapest_kernel(simd, {1, kManyRows, cols, depth, taps}, accuracy, suits), depth, cols);
  matrix.accuracy = accuracy;
  return with_cheapest_kernel(simd, matrix, 1);
}

PackedMatrix layout_for_one_use(const SimdKernels& simd, const GemmShape& shape, Accuracy accuracy) {
  const PackedMatrix floats = matrix_layout(simd, shape.depth, shape.cols);
  const PackedMatrix rounded =
      with_cheapest_kernel(simd, rounded_layout(simd, shape.depth, shape.cols, accuracy), shape.rows);
  const double cycles_per_vector = rounded.kernel->right->is_balanced ? 16 : 4;
  const double to_round = cycles_per_vector * static_cast<double>(shape.depth * ceil_div(shape.cols, simd.lanes));
  return rounded.kernel->cost(shape) + to_round < floats.kernel->cost(shape) ? rounded : floats;
}

bool round_panel(const SimdKernels& simd, const PackedMatrix& floats, const PackedMatrix& rounded, int64_t panel) {
  const Range some = rounded.part(rounded.panel_count(), panel);
  const MutableRows rows = panel_columns_from(floats, some.begin).rows;
  return pack_matrix(simd, {rows.data, rows.stride, 1}, rounded.columns(some));
}

PackedMatrix with_cheapest_kernel(const SimdKernels& simd, PackedMatrix matrix, int64_t rows) {
  matrix.kernel = &cheapest_kernel(simd, {1, rows, matrix.cols, matrix.depth}, matrix.accuracy,
                                   [&](const PanelFormat& format) { return &format == matrix.kernel->right; });
  return matrix;
}

void copy_rows(const SimdKernels& simd, Rows source, int64_t rows, int64_t cols, MutableRows target) {
  simd.pointwise({.rows = rows, .cols = cols, .arguments = {{source.data, source.stride}}, .result = target});
}

PanelColumns panel_columns_from(const PackedMatrix& matrix, int64_t col) {
  const int64_t width = matrix.kernel->tile.cols;
  auto* const panel = reinterpret_cast<float*>(memory_of(matrix) + col / width * matrix.panel_stride);
  return {{panel + col % width, width}, width - col % width};
}

bool pack_matrix(const SimdKernels& simd, const MatrixOperand& source, const PackedMatrix& target) {
  if (source.col_step == 1) return target.kernel->right->pack_floats(source.rows(), target, memory_of(target));
  for (int64_t col = 0; col < target.cols; col += target.kernel->tile.cols) {
    const Rows from = source.from(0, col).rows();
    const auto [to, width] = panel_columns_from(target, col);
    const int64_t count = std::min(width, target.cols - col);
    if (count < width) std::fill_n(to.data, target.depth * width, 0.0F);
    if (source.row_stride == 1) {
      simd.transpose({from.data, source.col_step}, count, target.depth, to);
      continue;
    }
    for (int64_t row = 0; row < target.depth; ++row) {
      for (int64_t i = 0; i < count; ++i) to.data[row * width + i] = from.data[row * from.stride + i * source.col_step];
    }
  }
  return true;
}

void pack_filters(const SimdKernels& simd, const float* filters, int64_t taps, const PackedMatrix& panel,
                  float* spare) {
  pack_matrix(simd, {.data = filters, .row_stride = 1, .col_step = panel.depth}, taps == 1 ? panel : panel.at(spare));
  if (taps == 1) return;
  const auto [to, width] = panel_columns_from(panel, 0);
  const int64_t channels = panel.depth / taps;
  for (int64_t tap = 0; tap < taps; ++tap)
    copy_rows(simd, {spare + tap * width, taps * width}, channels, width, {to.data + tap * channels * width, width});
}

}  // namespace ferrule::cpu
