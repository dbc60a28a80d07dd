#include "cuda/epilogue.h"

namespace ferrule::cuda {
namespace {

using Term = PointwiseProgram::Term;

bool broadcasts_to(const Shape& shape, const Shape& target) {
  return shape.size() <= target.size() &&
         std::equal(shape.begin(), shape.end(), target.end() - shape.size(),
                    [](int64_t size, int64_t whole) { return size == 1 || size == whole; });
}

Activation activation_of(const Term& term, std::span<const Opcode> allowed) {
  if (term.opcode == Opcode::kClamp && term.alpha == 0 && term.beta == kFloatInfinity) return Activation::kRelu;
  return std::ranges::count(allowed, term.opcode) > 0 ? Activation::kGeluTanh : Activation::kNone;
}

}  // namespace

std::optional<Expression> gemm_expression(const NodeGroup& group) {
  const GemmView parts(group);
  Expression expression(parts.gemm.output());
  if (!expression.append_gemm(group, parts) || !formula_of(expression.program())) return std::nullopt;
  return expression;
}

bool Epilogue::fuse_addend(const View& operand, const Sums& sums) {
  if (!broadcasts_to(operand.shape, sums.shape)) return false;
  const View addend = operand.broadcast(sums.shape).permuted(sums.order);
  const size_t last = addend.rank() - 1;
  const int64_t channels = addend.shape[last];
  if (!fused_.has_bias && addend.is_dense_along(last) &&
      (addend.size() == channels || addend.joint_stride(0, last) == 0)) {
    bias_ = {addend.address, addend.type, {channels}, {1}};
    return fused_.has_bias = true;
  }
  if (fused_.has_residual || !addend.is_contiguous() || addend.type != sums.type) return false;
  residual_ = addend;
  return fused_.has_residual = true;
}

Epilogue Epilogue::fused_into(const Sums& sums, std::span<const Opcode> activations) const {
  Epilogue result = *this;
  const std::span<const Term> terms = rest_.terms();
  int done = 0;
  for (const Term* next; result.fused_.activation == Activation::kNone && (next = rest_.sole_reader(done));
       done = static_cast<int>(next - terms.data())) {
    if (next->opcode == Opcode::kAdd) {
      const Term& other = terms[next->arguments.at(next->arguments[0] == done ? 1 : 0)];
      if (other.kind != Term::Kind::kOperand || !result.fuse_addend(operands_[other.operand], sums)) break;
    } else if ((result.fused_.activation = activation_of(*next, activations)) == Activation::kNone) {
      break;
    }
  }
  result.rest_ = rest_.resumed_at(done);
  return result;
}

View Epilogue::emit_rest(Binder& binder, const View& sums, DataType type) const {
  const Shape& shape = binder.output().shape;
  if (!has_rest()) return sums.broadcast(shape);
  std::vector<View> operands = operands_;
  operands[0] = sums;
  return emit_pointwise(binder, rest_, std::move(operands), shape, type);
}

}  // namespace ferrule::cuda
