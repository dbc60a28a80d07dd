#include "ops/pointwise_program.h"

#include <algorithm>

namespace ferrule {

int PointwiseProgram::add(const Term& term) {
  terms_.push_back(term);
  return static_cast<int>(terms_.size()) - 1;
}

int PointwiseProgram::apply(Opcode opcode, std::initializer_list<int> arguments, float alpha, float beta) {
  Term term{.opcode = opcode, .alpha = alpha, .beta = beta};
  std::ranges::copy(arguments, term.arguments.begin());
  return add(term);
}

PointwiseProgram PointwiseProgram::resumed_at(int term) const {
  SmallVector<Term, kMaxTerms> terms(terms_.begin(), terms_.end());
  terms[term] = {.kind = Term::Kind::kOperand, .operand = 0};
  SmallVector<bool, kMaxTerms> used(terms.size());
  used.back() = true;
  for (size_t i = terms.size(); i-- > 0;) {
    for (const int argument : terms[i].arguments) {
      if (used[i] && argument >= 0) used[argument] = true;
    }
  }
  PointwiseProgram rest;
  SmallVector<int, kMaxTerms> renumbered(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!used[i]) continue;
    for (int& argument : terms[i].arguments) argument = argument < 0 ? -1 : renumbered[argument];
    renumbered[i] = rest.add(terms[i]);
  }
  return rest;
}

bool PointwiseProgram::reads(int operand) const {
  return std::ranges::any_of(
      terms_, [&](const Term& term) { return term.kind == Term::Kind::kOperand && term.operand == operand; });
}

const PointwiseProgram::Term* PointwiseProgram::sole_reader(int term) const {
  const Term* reader = nullptr;
  for (const Term& each : terms_) {
    const ptrdiff_t reads = std::ranges::count(each.arguments, term);
    if (reads > 1 || (reads == 1 && reader)) return nullptr;
    if (reads == 1) reader = &each;
  }
  return reader;
}

}  // namespace ferrule
