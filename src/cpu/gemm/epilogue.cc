#include "cpu/gemm/epilogue.h"

#include <algorithm>
#include <cmath>

namespace ferrule::cpu {
namespace {

using Term = PointwiseProgram::Term;

// Follows the sums along a chain of terms, each of which is the only use of the one before.
class Chain {
 public:
  explicit Chain(const PointwiseProgram& program) : program_(program), terms_(program.terms()) {
    const auto is_sums = [](const Term& term) { return term.kind == Term::Kind::kOperand && term.operand == 0; };
    position_ = static_cast<int>(std::ranges::find_if(terms_, is_sums) - terms_.begin());
  }

  int position() const { return position_; }
  const Term* next(Opcode opcode) const {
    const Term* const reader = program_.sole_reader(position_);
    return reader && reader->opcode == opcode ? reader : nullptr;
  }
  /// The other argument of the next term, if that has this commutative opcode and the argument this kind.
  const Term* partner(Opcode opcode, Term::Kind kind) const {
    const Term* const term = next(opcode);
    if (term == nullptr) return nullptr;
    const Term& other = terms_[term->arguments[term->arguments[0] == position_ ? 1 : 0]];
    return other.kind == kind ? &other : nullptr;
  }
  void advance() { position_ = static_cast<int>(program_.sole_reader(position_) - terms_.data()); }

 private:
  const PointwiseProgram& program_;
  std::span<const Term> terms_;
  int position_ = 0;
};

}  // namespace

Epilogue::Epilogue(const PointwiseProgram& program, const Operands& operands, RegisterEpilogue registers) {
  if (registers == RegisterEpilogue::kNothing) {
    rest_ = program;
    return;
  }
  const bool only_bias = registers == RegisterEpilogue::kBias;
  Chain chain(program);
  // Deep GEMMs are scaled piece by piece, which an infinite factor would turn into NaN.
  while (const Term* factor = only_bias ? nullptr : chain.partner(Opcode::kMul, Term::Kind::kConstant)) {
    if (!std::isnormal(scale_ * factor->alpha)) break;
    scale_ *= factor->alpha;
    chain.advance();
  }
  for (size_t i = 0; i < (only_bias ? 1 : addends_.size()); ++i) {
    const Term* const addend = chain.partner(Opcode::kAdd, Term::Kind::kOperand);
    if (addend == nullptr) break;
    const MatrixOperand& operand = operands[addend->operand];
    if (operand.col_step != 1 || (only_bias && operand.row_stride != 0)) break;
    addends_[i] = addend->operand;
    chain.advance();
  }
  if (const Term* const limits = chain.next(Opcode::kClamp)) {
    clamp_ = {limits->alpha, limits->beta};
    chain.advance();
  }
  rest_ = program.resumed_at(chain.position());
}

bool Epilogue::only_adds_one() const {
  return addends_[0] > 0 && addends_[1] == 0 && clamp_.low == -kInfinity && clamp_.high == kInfinity && !has_rest();
}

bool Epilogue::may_overwrite(int operand) const {
  return std::ranges::count(addends_, operand) > 0 && !rest_.reads(operand);
}

void Epilogue::finish(const SimdKernels& simd, const Operands& operands, int64_t rows, int64_t cols,
                      MutableRows block) const {
  if (!has_rest()) return;
  Operands with_sums = operands;
  with_sums[0] = {.data = block.data, .row_stride = block.stride, .col_step = 1};
  run_pointwise(simd, rest_, with_sums, rows, cols, block.data, block.stride);
}

}  // namespace ferrule::cpu
