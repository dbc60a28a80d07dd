// Copies, casts and elementwise operators.
#include <map>

#include "backend/operands.h"
#include "core/data_type.h"
#include "cuda/chain_source.h"
#include "cuda/lowering.h"

namespace ferrule::cuda {
namespace {

bool is_storage_of_floats(DataType type) { return type == DataType::kFloat32 || is_16_bit_float(type); }

template <class T>
void emit_typed(Binder& binder, Scalar operation, std::span<const View> operands, const View& result) {
  Emitter<Typed<T>> kernel;
  kernel->operation = operation;
  kernel.writes(kernel->result, result);
  for (size_t i = 0; i < operands.size(); ++i) kernel.reads(kernel->operands.at(i), operands[i]);
  kernel->walk = kernel.walk(result.shape);
  kernel.emit(binder, "elementwise");
}

}  // namespace

std::optional<Formula> formula_of(const PointwiseProgram& program) {
  using Kind = PointwiseProgram::Term::Kind;
  if (program.terms().size() > kMaxTerms) return std::nullopt;
  Formula formula;
  for (const PointwiseProgram::Term& term : program.terms()) {
    Formula::Term& next =
        formula.terms.at(formula.length++) = {.opcode = term.opcode, .alpha = term.alpha, .beta = term.beta};
    if (term.kind == Kind::kOperation) {
      // Arguments that it lacks repeat the first, so that no thread reads a value that it has not made.
      for (size_t i = 0; i < next.arguments.size(); ++i)
        next.arguments.at(i) = static_cast<uint8_t>(term.arguments.at(term.arguments.at(i) < 0 ? 0 : i));
    } else {
      if (term.operand >= kMaxOperands) return std::nullopt;
      next.kind = term.kind == Kind::kOperand ? Formula::Term::Kind::kOperand : Formula::Term::Kind::kConstant;
      next.arguments[0] = static_cast<uint8_t>(term.operand);
    }
  }
  return formula;
}

void emit_pointwise_into(Binder& binder, const PointwiseProgram& program, std::span<const View> operands,
                         const View& result) {
  Emitter<Chain> chain;
  Pointwise& kernel = chain->kernel;
  kernel.formula = formula_of(program).value();
  chain.writes(kernel.result, result);
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (!program.reads(i)) continue;
    chain.work().overwritable.push_back(static_cast<int>(chain.work().reads.size()));
    chain.reads(kernel.operands.at(i), operands[i]);
  }
  kernel.walk = chain.walk(result.shape);
  chain->source = std::make_shared<std::string>(chain_source(kernel));
  chain.emit(binder, "pointwise");
}

void emit_copy(Binder& binder, const View& source, const View& target) {
  if (!can_walk(target.shape, std::to_array<StepsOf>({{target.strides, nullptr}, {source.strides, nullptr}}))) {
    const size_t axis =
        std::ranges::find_if(target.shape, [](int64_t size) { return size > 1; }) - target.shape.begin();
    for (int64_t i = 0; i < target.shape[axis]; ++i)
      emit_copy(binder, source.sliced(axis, i, 1), target.sliced(axis, i, 1));
    return;
  }
  if (source.type != target.type) {
    PointwiseProgram same;
    same.operand(0);
    return emit_pointwise_into(binder, same, std::span(&source, 1), target);
  }
  Emitter<Copy> kernel;
  kernel->element_size = static_cast<int>(element_size(target.type));
  if (kernel->element_size > 8) {
    const auto in_halves = [](View view) {
      for (int64_t& stride : view.strides) stride *= 2;
      view.shape.push_back(2);
      view.strides.push_back(1);
      view.type = DataType::kUInt64;
      return view;
    };
    return emit_copy(binder, in_halves(source), in_halves(target));
  }
  kernel.writes(kernel->target, target);
  kernel.reads(kernel->source, source);
  kernel->walk = kernel.walk(target.shape);
  kernel.emit(binder, "copy");
}

void emit_fill(Binder& binder, float value, const View& target) {
  PointwiseProgram program;
  program.constant(value);
  emit_pointwise_into(binder, program, {}, target);
}

View emit_pointwise(Binder& binder, const PointwiseProgram& program, std::vector<View> operands, const Shape& shape,
                    DataType type) {
  for (View& operand : operands) operand = operand.broadcast(shape);
  View result = binder.allocate(type, shape, order_of_largest(operands, shape));
  emit_pointwise_into(binder, program, operands, result);
  return result;
}

std::unique_ptr<Kernel> lower_pointwise(const Lowering& lowering) {
  Expression expression(nullptr);
  if (!expression.append(lowering.group, lowering.group.nodes()) || !formula_of(expression.program())) return nullptr;
  return make_kernel([expression = std::move(expression)](Binder& binder) {
    binder.set_output(0, emit_pointwise(binder, expression.program(), expression.operands(binder),
                                        binder.output().shape, binder.output().type));
    return true;
  });
}

std::unique_ptr<Kernel> lower_typed(const Lowering& lowering) {
  static const auto& kOperations = *new std::map<std::string_view, Scalar>{{"Abs", Scalar::kAbs},
                                                                           {"Add", Scalar::kAdd},
                                                                           {"And", Scalar::kAnd},
                                                                           {"Cast", Scalar::kCast},
                                                                           {"Equal", Scalar::kEqual},
                                                                           {"Greater", Scalar::kGreater},
                                                                           {"GreaterOrEqual", Scalar::kGreaterOrEqual},
                                                                           {"IsNaN", Scalar::kIsNaN},
                                                                           {"Less", Scalar::kLess},
                                                                           {"LessOrEqual", Scalar::kLessOrEqual},
                                                                           {"Max", Scalar::kMax},
                                                                           {"Min", Scalar::kMin},
                                                                           {"Mul", Scalar::kMul},
                                                                           {"Neg", Scalar::kNeg},
                                                                           {"Not", Scalar::kNot},
                                                                           {"Or", Scalar::kOr},
                                                                           {"Sign", Scalar::kSign},
                                                                           {"Sub", Scalar::kSub},
                                                                           {"Where", Scalar::kWhere},
                                                                           {"Xor", Scalar::kXor}};
  const Node& node = lowering.group.first();
  const auto found = kOperations.find(node.op_type);
  const auto computable = [](const Edge* edge) { return is_computable(edge->info.type); };
  if (found == kOperations.end() || !std::ranges::all_of(node.inputs(), computable) || !computable(node.output()))
    return nullptr;
  if ((node.is("Max") || node.is("Min")) && node.inputs().size() != 2) return nullptr;
  const DataType type = node.output()->info.type;
  if (node.is("Cast") && is_storage_of_floats(type) && is_storage_of_floats(node.input(0)->info.type)) {
    // Widening moves nothing, and neither does narrowing what is stored so.
    return make_kernel([type](Binder& binder) {
      const View& x = binder.input(0);
      binder.set_output(0, type == DataType::kFloat32 ? x : binder.converted(x, type));
      return true;
    });
  }
  const auto emit = is_float(node.inputs().back()->info.type) ? emit_typed<double> : emit_typed<int64_t>;
  return make_kernel([emit, type, operation = found->second](Binder& binder) {
    const Shape shape = binder.output().shape;
    std::vector<View> operands(binder.num_inputs());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = binder.input(i).broadcast(shape);
    binder.set_output(0, binder.allocate(type, shape, order_of_largest(operands, shape)));
    emit(binder, operation, operands, binder.output());
    return true;
  });
}

std::unique_ptr<Kernel> lower_fill(const Lowering& lowering) {
  const Node& node = lowering.group.first();
  if (!node.is("ConstantOfShape")) return nullptr;
  const Tensor value =
      node.attributes.has("value") ? node.attributes.tensor("value").reshaped({}) : Tensor::scalar(0.0F);
  return make_kernel([value](Binder& binder) {
    binder.set_output(0, binder.constant(value).broadcast(binder.output().shape));
    return true;
  });
}

}  // namespace ferrule::cuda
