#pragma once

#include <array>
#include <optional>
#include <span>

#include "cpu/kernels/simd_kernels.h"
#include "ferrule/small_vector.h"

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

/// An elementwise expression. It runs a small block at a time, so that it makes one pass over memory however long it
/// is.
class PointwiseProgram {
 public:
  /// The most terms that a program may have to run.
  static constexpr size_t kMaxTerms = 28;

  struct Term {
    enum class Kind : uint8_t { kOperand, kConstant, kOperation };

    Kind kind = Kind::kOperation;
    Opcode opcode = Opcode::kCopy;
    int operand = 0;
    float alpha = 0;                           ///< Also the value of a constant, and the scale of an operand of bytes.
    float beta = 0;                            ///< Also the zero point of that.
    std::array<int, 3> arguments{-1, -1, -1};  ///< Earlier terms.
  };

  /// Each adds a term and returns its number. The last term is the result.
  int operand(int index) { return add({.kind = Term::Kind::kOperand, .operand = index}); }
  int dequantized_operand(int index, float scale, float zero) {
    return add({.kind = Term::Kind::kOperand, .operand = index, .alpha = scale, .beta = zero});
  }
  int constant(float value) { return add({.kind = Term::Kind::kConstant, .alpha = value}); }
  int apply(Opcode opcode, std::initializer_list<int> arguments, float alpha = 0, float beta = 0);

  /// Makes the result bytes.
  void quantize_result(const Quantization& quantization) { result_quantization_ = quantization; }
  const std::optional<Quantization>& result_quantization() const { return result_quantization_; }

  std::span<const Term> terms() const { return terms_; }
  /// The program that takes the value of `term` from operand 0, without the terms that this leaves unused.
  PointwiseProgram resumed_at(int term) const;
  bool reads(int operand) const;

  /// `result` may be the very memory of an operand. If it is quantized, it points at bytes and its stride counts those.
  void run(const SimdKernels& simd, std::span<const MatrixOperand> operands, int64_t rows, int64_t cols, void* result,
           int64_t result_stride) const;

 private:
  int add(const Term& term);

  SmallVector<Term, 4> terms_;
  std::optional<Quantization> result_quantization_;
};

}  // namespace ferrule::cpu
