#include "backend/expression.h"

#include <algorithm>

#include "core/convert.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/pointwise_writer.h"
#include "ops/typed_attributes.h"

namespace ferrule {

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

bool Expression::append_gemm(const NodeGroup& group, const GemmView& parts) {
  const Node& gemm = parts.gemm;
  if (is_block_quantized_gemm(gemm)) {
    add_to_sums(group, gemm.input(BlockQuantizedMatrix::kBias));
  } else if (gemm.is("Conv") || gemm.is("ConvTranspose")) {
    const int rank = gemm.input(1)->info.rank().value_or(0);
    if (rank < 3) return false;
    add_to_sums(group, gemm.input(2), 1, static_cast<size_t>(rank - 2));
  } else {
    const auto factors = gemm.attributes.as<GemmAttributes>();
    if (factors.alpha != 1)
      terms_[sums_] = program_.apply(Opcode::kMul, {terms_[sums_], program_.constant(factors.alpha)});
    add_to_sums(group, gemm.input(2), factors.beta);
  }
  return append(group, parts.epilogue);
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
  if (is_quantization(node)) return compile_quantization(group, node);
  const auto input = [&](size_t index) { return term_for(group, node.input(index)); };
  const auto scalar = [&](size_t index) { return scalar_of(group, node.input(index)); };
  return node.def->pointwise.write({node.attributes, node.inputs().size(), input, scalar, program_});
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
