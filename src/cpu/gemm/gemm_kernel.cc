#include "cpu/gemm/gemm_kernel.h"

#include <algorithm>

#include "core/check.h"
#include "core/integer_math.h"
#include "cpu/common/cores.h"

namespace ferrule::cpu {

double GemmShape::flops() const {
  return 2.0 * static_cast<double>(batch * rows) * static_cast<double>(cols) * static_cast<double>(depth);
}

PackedMatrix PackedMatrix::layout(const GemmKernel& kernel, int64_t depth, int64_t cols,
                                  WeightQuantization quantization) {
  return {&kernel, nullptr, depth, cols, kernel.right->panel_bytes(depth, quantization), quantization};
}

PackedMatrix PackedMatrix::at(const void* memory) const {
  PackedMatrix matrix = *this;
  matrix.data = static_cast<const std::byte*>(memory);
  return matrix;
}

PackedMatrix PackedMatrix::item(int64_t index) const {
  if (index == 0) return *this;
  PackedMatrix matrix = at(data + index * byte_size());
  if (row_scales) matrix.row_scales += index * depth;
  return matrix;
}

PackedMatrix PackedMatrix::columns(Range range) const {
  PackedMatrix matrix = at(data + range.begin / kernel->tile.cols * panel_stride);
  matrix.cols = range.size();
  return matrix;
}

PackedMatrix PackedMatrix::rows(Range range) const {
  PackedMatrix matrix = at(data + kernel->right->panel_bytes(range.begin, quantization));
  matrix.depth = range.size();
  if (row_scales) matrix.row_scales += range.begin;
  return matrix;
}

int64_t PackedMatrix::byte_size() const { return checked_multiply(panel_count(), panel_stride); }
int64_t PackedMatrix::depth_unit() const { return std::max(quantization.block_size, kernel->right->depth_unit); }
int64_t PackedMatrix::panel_count() const { return ceil_div(cols, kernel->tile.cols); }
Range PackedMatrix::part(int64_t parts, int64_t index) const { return part_of(cols, parts, index, kernel->tile.cols); }
int64_t PackedMatrix::widest_part(int64_t parts) const { return ceil_div(panel_count(), parts) * kernel->tile.cols; }

}  // namespace ferrule::cpu
