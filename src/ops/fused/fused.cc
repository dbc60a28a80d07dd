#include "ops/fused/fused.h"

#include <algorithm>

#include "ops/kernel_context.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

void body_rule(ShapeContext& context) {
  std::vector<ValueInfo> inputs;
  inputs.reserve(context.num_inputs());
  for (size_t i = 0; i < context.num_inputs(); ++i) inputs.push_back(context.input(i));
  context.output() = context.infer_subgraph("body", inputs).at(0);
}

void body_kernel(KernelContext& context) {
  std::vector<Value> inputs;
  inputs.reserve(context.num_inputs());
  for (size_t i = 0; i < context.num_inputs(); ++i) inputs.push_back(context.input_value(i));
  context.set_output(0, context.run_subgraph("body", std::move(inputs)).at(0));
}

bool is_resident_or_omitted(const Edge* edge) { return edge == nullptr || edge->value() != nullptr; }

}  // namespace

const Graph* fused_body(const Operation& operation) {
  return operation.domain == kFusedDomain && operation.attributes.has("body") ? &operation.attributes.graph("body")
                                                                              : nullptr;
}

const Node& without_epilogue(const Node& node) {
  return is_fused(node, kFusedGemm) ? fused_body(node)->nodes().front() : node;
}

std::string operator_names(const Operation& operation) {
  const Graph* const body = fused_body(operation);
  return body ? join(body->nodes(), "+", [](const Node& node) { return node.op_type; }) : operation.op_type;
}

bool is_pointwise(const Node& node) {
  if (!node.def || !node.def->pointwise.write || node.inputs().size() > 3) return false;
  const PointwiseRule& rule = node.def->pointwise;
  const auto has_type = [](const Edge* edge, DataType type) {
    return edge->info.is_plain_tensor() && edge->info.type == type;
  };
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Edge* const input = node.input(i);
    // A single constant, such as an exponent, may have any type.
    if (input == nullptr || (i > 0 && input->value() && input->value()->size() == 1)) continue;
    if (rule.fixed_inputs.contains(i) ||
        !has_type(input, rule.boolean_inputs.contains(i) ? DataType::kBool : DataType::kFloat32))
      return false;
  }
  return node.output() && has_type(node.output(), DataType::kFloat32);
}

bool is_quantization(const Node& node) {
  const bool quantizes = node.is("QuantizeLinear");
  if (!quantizes && !node.is("DequantizeLinear")) return false;
  const DataType quants = (quantizes ? node.output() : node.input(0))->info.type;
  const DataType values = (quantizes ? node.input(0) : node.output())->info.type;
  const DataType precision = node.attributes.as<QuantizeAttributes>().precision;
  const auto is_single = [](const Edge* edge) {
    return !edge || (edge->info.shape && product(*edge->info.shape) == 1);
  };
  return (quants == DataType::kUInt8 || quants == DataType::kInt8) && values == DataType::kFloat32 &&
         node.input(1)->info.type == values && (precision == DataType::kUndefined || precision == values) &&
         is_single(node.input(1)) && is_single(node.input(2));
}

bool is_fixed_quantization(const Node& node) {
  return is_quantization(node) && node.input(1)->value() && is_resident_or_omitted(node.input(2));
}

void add_fused_ops(Registry& registry) {
  for (const std::string_view name :
       {kFusedPointwise, kFusedGemm, kFusedSeparable, kFusedGated, kFusedLookup, kFusedAttention}) {
    // Dynamic only to the interpreter. A plan finds the shapes by following the body.
    registry.add({.domain = kFusedDomain,
                  .name = name,
                  .inputs = {1, Arity::kAny},
                  .attributes = "body",
                  .shape_rule = body_rule,
                  .kernel = body_kernel,
                  .traits = kDynamic});
  }
  registry.add({.domain = kFusedDomain,
                .name = kStageBreak,
                .shape_rule = [](ShapeContext& context) { context.output() = context.input(0); },
                .kernel = [](KernelContext& context) { context.set_output(0, context.input_value(0)); },
                .traits = kDynamic});
}

}  // namespace ferrule
