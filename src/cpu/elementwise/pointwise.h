#pragma once

#include <span>

#include "cpu/common/simd_kernels.h"
#include "ferrule/small_vector.h"
#include "ops/pointwise_program.h"

namespace ferrule::cpu {

/// A matrix with any strides. Bools read as 0 and 1, and bytes as their term says.
struct MatrixOperand {
  enum class Element : uint8_t { kFloat, kBool, kUInt8, kInt8 };

  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_step = 0;
  Element element = Element::kFloat;

  MatrixOperand advanced(int64_t elements) const {
    const auto size = static_cast<int64_t>(element == Element::kFloat ? sizeof(float) : 1);
    return {static_cast<const char*>(data) + elements * size, row_stride, col_step, element};
  }
  MatrixOperand from(int64_t row, int64_t col) const { return advanced(row * row_stride + col * col_step); }
  Rows rows() const { return {static_cast<const float*>(data), row_stride}; }
};

/// The operands of a program, by number.
struct Operands : SmallVector<MatrixOperand, 12> {
  /// The same matrices, starting at an element.
  Operands from(int64_t row, int64_t col) const {
    Operands result = *this;
    for (MatrixOperand& operand : result) operand = operand.from(row, col);
    return result;
  }
};

/// Evaluates a program a small block at a time. `result` may be the very memory of an operand. If it is quantized, it
/// points at bytes and its stride counts those.
void run_pointwise(const SimdKernels& simd, const PointwiseProgram& program, std::span<const MatrixOperand> operands,
                   int64_t rows, int64_t cols, void* result, int64_t result_stride);

}  // namespace ferrule::cpu
