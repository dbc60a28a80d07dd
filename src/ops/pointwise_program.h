#pragma once

#include <array>
#include <optional>
#include <span>

#include "core/opcode.h"
#include "core/quantization.h"
#include "ferrule/small_vector.h"

namespace ferrule {

/// An elementwise expression, which a device evaluates in one pass over memory however long it is.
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
  /// The one operation that reads a term, if only one does, and once.
  const Term* sole_reader(int term) const;

 private:
  int add(const Term& term);

  SmallVector<Term, 4> terms_;
  std::optional<Quantization> result_quantization_;
};

}  // namespace ferrule
