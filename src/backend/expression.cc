#include "backend/expression.h"

#include <algorithm>
#include <limits>

#include "core/convert.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"

namespace ferrule {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

}  // namespace

std::optional<float> scalar_of(const NodeGroup& group, const Edge* edge) {
  const Constant* const constant = group.constant(edge);
  if (constant == nullptr || element_count(constant->shape()) != 1) return std::nullopt;
  return static_cast<float>(to_double(constant->load()));
}

Quantization quantization_of(const NodeGroup& group, const Node& node) {
  const Edge* const quants = node.is("QuantizeLinear") ? node.output() : node.input(0);
  return {scalar_of(group, node.input(1)).value_or(1),
          static_cast<int32_t>(scalar_of(group, node.input(2)).value_or(0)), quants->info.type == DataType::kInt8};
}

Expression::Expression(const Edge* sums) : sums_(sums) {
  if (sums) terms_[sums] = operand_term({});
}

int Expression::operand_term(Source source) {
  sources_.push_back(source);
  return program_.operand(static_cast<int>(sources_.size()) - 1);
}

int Expression::term_for(const NodeGroup& group, const Edge* edge) {
  const auto [entry, is_new] = terms_.try_emplace(edge);
  if (is_new) {
    const std::optional<float> scalar = scalar_of(group, edge);
    entry->second = scalar ? program_.constant(*scalar) : operand_term({.position = group.position(edge)});
  }
  return entry->second;
}

void Expression::scale_sums(float factor) {
  if (factor != 1) terms_[sums_] = program_.apply(Opcode::kMul, {terms_[sums_], program_.constant(factor)});
}

void Expression::add_to_sums(const NodeGroup& group, const Edge* addend, float factor, size_t trailing_axes) {
  if (addend == nullptr || factor == 0) return;
  int term = operand_term({group.position(addend), trailing_axes});
  if (factor != 1) term = program_.apply(Opcode::kMul, {term, program_.constant(factor)});
  terms_[sums_] = program_.apply(Opcode::kAdd, {terms_[sums_], term});
}

bool Expression::append(const NodeGroup& group, std::span<const Node* const> nodes) {
  for (const Node* node : nodes) {
    const int term = compile(group, *node);
    terms_[node->output()] = term;
  }
  return program_.terms().size() <= PointwiseProgram::kMaxTerms;
}

int Expression::compile_power(const NodeGroup& group, const Node& node) {
  const int x = term_for(group, node.input(0));
  const std::optional<float> exponent = scalar_of(group, node.input(1));
  if (exponent == 2.0F) return program_.apply(Opcode::kMul, {x, x});
  if (exponent == 3.0F) return program_.apply(Opcode::kMul, {program_.apply(Opcode::kMul, {x, x}), x});
  return program_.apply(Opcode::kPow, {x, term_for(group, node.input(1))});
}

// The last term of a program must be an operation.
int Expression::compile_quantization(const NodeGroup& group, const Node& node) {
  const Quantization quantization = quantization_of(group, node);
  if (node.is("QuantizeLinear")) {
    const int x = term_for(group, node.input(0));
    program_.quantize_result(quantization);
    return program_.terms()[x].kind == PointwiseProgram::Term::Kind::kOperation ? x
                                                                                : program_.apply(Opcode::kCopy, {x});
  }
  sources_.push_back({.position = group.position(node.input(0))});
  const int x = program_.dequantized_operand(static_cast<int>(sources_.size()) - 1, quantization.scale,
                                             static_cast<float>(quantization.zero));
  return &node == group.nodes().back() ? program_.apply(Opcode::kCopy, {x}) : x;
}

int Expression::compile(const NodeGroup& group, const Node& node) {
  static const auto& kUnary = *new std::map<std::string_view, Opcode>{{"Abs", Opcode::kAbs},
                                                                      {"Ceil", Opcode::kCeil},
                                                                      {"Cos", Opcode::kCos},
                                                                      {"Erf", Opcode::kErf},
                                                                      {"Exp", Opcode::kExp},
                                                                      {"Floor", Opcode::kFloor},
                                                                      {"HardSwish", Opcode::kHardSwish},
                                                                      {"Log", Opcode::kLog},
                                                                      {"Mish", Opcode::kMish},
                                                                      {"Neg", Opcode::kNeg},
                                                                      {"Reciprocal", Opcode::kReciprocal},
                                                                      {"Round", Opcode::kRound},
                                                                      {"Sigmoid", Opcode::kSigmoid},
                                                                      {"Sin", Opcode::kSin},
                                                                      {"Softplus", Opcode::kSoftplus},
                                                                      {"Sqrt", Opcode::kSqrt},
                                                                      {"Tanh", Opcode::kTanh}};
  static const auto& kBinary = *new std::map<std::string_view, Opcode>{
      {"Add", Opcode::kAdd}, {"Div", Opcode::kDiv},     {"Max", Opcode::kMax}, {"Min", Opcode::kMin},
      {"Mul", Opcode::kMul}, {"PRelu", Opcode::kPRelu}, {"Sub", Opcode::kSub}, {"Sum", Opcode::kAdd}};
  if (node.is("Pow")) return compile_power(group, node);
  if (is_quantization(node)) return compile_quantization(group, node);
  const Attributes& attributes = node.attributes;
  const auto argument = [&](size_t index) { return term_for(group, node.input(index)); };
  const int x = argument(0);
  const auto unary = [&](Opcode opcode, float alpha = 0, float beta = 0) {
    return program_.apply(opcode, {x}, alpha, beta);
  };
  if (const auto found = kUnary.find(node.op_type); found != kUnary.end()) return unary(found->second);
  if (const auto found = kBinary.find(node.op_type); found != kBinary.end()) {
    if (node.inputs().size() == 1) return unary(Opcode::kCopy);
    int result = x;
    for (size_t i = 1; i < node.inputs().size(); ++i) result = program_.apply(found->second, {result, argument(i)});
    return result;
  }
  if (node.is("Where") || node.op_type == kSelect)
    return program_.apply(Opcode::kSelect, {x, argument(1), argument(2)});
  if (node.is("Relu")) return unary(Opcode::kClamp, 0, kInfinity);
  if (node.is("Clip")) {
    return unary(Opcode::kClamp, scalar_of(group, node.input(1)).value_or(-kInfinity),
                 scalar_of(group, node.input(2)).value_or(kInfinity));
  }
  if (node.is("LeakyRelu"))
    return program_.apply(Opcode::kPRelu, {x, program_.constant(attributes.real("alpha", 0.01F))});
  if (node.is("Gelu"))
    return unary(attributes.choice("approximate", {"none", "tanh"}) ? Opcode::kGeluTanh : Opcode::kGelu);
  if (node.is("Swish")) return unary(Opcode::kSwish, attributes.real("alpha", 1));
  if (node.is("Elu")) return unary(Opcode::kElu, attributes.real("alpha", 1), 1);
  if (node.is("Selu")) {
    return unary(Opcode::kElu, attributes.real("alpha", 1.67326319F), attributes.real("gamma", 1.05070102F));
  }
  if (node.is("HardSigmoid")) {
    return unary(Opcode::kHardSigmoid, attributes.real("alpha", 0.2F), attributes.real("beta", 0.5F));
  }
  fail(ErrorCode::kInternal, "{} has no elementwise instruction", node.op_type);
}

bool Expression::reads_input(int position) const {
  return std::ranges::find(sources_, position, &Source::position) != sources_.end();
}

std::vector<View> Expression::operands(const Binder& binder) const {
  std::vector<View> views(sources_.size());
  for (size_t i = sums_ ? 1 : 0; i < views.size(); ++i) {
    views[i] = binder.input(sources_[i].position);
    views[i].shape.resize(views[i].rank() + sources_[i].trailing_axes, 1);
    views[i].strides.resize(views[i].rank(), 0);
  }
  return views;
}

}  // namespace ferrule
