#pragma once

#include <array>
#include <span>

#include "cpu/kernels/simd_kernels.h"
#include "ferrule/small_vector.h"

namespace ferrule::cpu {

/// A matrix of floats, or of bools that read as 0 and 1, with any strides.
struct MatrixOperand {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_step = 0;
  bool is_bool = false;

  MatrixOperand advanced(int64_t elements) const {
    const auto size = static_cast<int64_t>(is_bool ? sizeof(bool) : sizeof(float));
    return {static_cast<const char*>(data) + elements * size, row_stride, col_step, is_bool};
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
    float alpha = 0;  ///< Also the value of a constant.
    float beta = 0;
    std::array<int, 3> arguments{-1, -1, -1};  ///< Earlier terms.
  };

  /// Each adds a term and returns its number. The last term is the result.
  int operand(int index) { return add({.kind = Term::Kind::kOperand, .operand = index}); }
  int constant(float value) { return add({.kind = Term::Kind::kConstant, .alpha = value}); }
  int apply(Opcode opcode, std::initializer_list<int> arguments, float alpha = 0, float beta = 0);

  std::span<const Term> terms() const { return terms_; }
  /// The program that takes the value of `term` from operand 0, without the terms that this leaves unused.
  PointwiseProgram resumed_at(int term) const;
  bool reads(int operand) const;

  /// `result` may be the very memory of an operand.
  void run(const SimdKernels& simd, std::span<const MatrixOperand> operands, int64_t rows, int64_t cols,
           MutableRows result) const;

 private:
  int add(const Term& term);

  SmallVector<Term, 4> terms_;
};

}  // namespace ferrule::cpu
