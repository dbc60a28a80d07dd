// Choosing a GEMM kernel, and packing floats for it.
#pragma once

#include "core/integer_math.h"
#include "cpu/common/cores.h"
#include "cpu/elementwise/pointwise.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

/// The layout of a matrix, in the format that is cheapest on many rows. Its kernel is the one for few.
PackedMatrix matrix_layout(const SimdKernels& simd, int64_t depth, int64_t cols, WeightType type = WeightType::kFloat32,
                           WeightQuantization quantization = {});
/// The same for floats that are stored as `type`, among the kernels that round them no further than `accuracy` allows.
PackedMatrix rounded_layout(const SimdKernels& simd, int64_t depth, int64_t cols, Accuracy accuracy,
                            WeightType type = WeightType::kFloat32, bool may_balance = true, int64_t taps = 1);
/// For a matrix that is packed anew for GEMMs of this shape: that layout if rounding it repays, and otherwise floats.
PackedMatrix layout_for_one_use(const SimdKernels& simd, const GemmShape& shape, Accuracy accuracy);
/// The same matrix, with the kernel that is cheapest on so many rows. That may want its left operand packed.
PackedMatrix with_cheapest_kernel(const SimdKernels& simd, PackedMatrix matrix, int64_t rows);

inline int64_t float_count(const PackedMatrix& matrix) { return matrix.byte_size() / int64_t{sizeof(float)}; }

void copy_rows(const SimdKernels& simd, Rows source, int64_t rows, int64_t cols, MutableRows target);

/// Writes a matrix with any strides into the memory of `target`. Unless its rows are dense, the target must keep
/// floats.
/// Returns whether the accuracy of the target's kernel is kept.
bool pack_matrix(const SimdKernels& simd, const MatrixOperand& source, const PackedMatrix& target);

/// Packs a panel of `rounded` from packed floats. Returns whether the accuracy of its kernel is kept.
bool round_panel(const SimdKernels& simd, const PackedMatrix& floats, const PackedMatrix& rounded, int64_t panel);

/// Packs one panel of floats from filters that are each a contiguous [channels][taps], into rows of [taps][channels].
/// `spare` has room for a panel.
void pack_filters(const SimdKernels& simd, const float* filters, int64_t taps, const PackedMatrix& panel, float* spare);

/// Where the elements of a matrix that keeps floats lie, from a column to the end of its panel.
struct PanelColumns {
  MutableRows rows;
  int64_t count;
};
PanelColumns panel_columns_from(const PackedMatrix& matrix, int64_t col);

}  // namespace ferrule::cpu
