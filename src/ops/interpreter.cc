#include "ops/interpreter.h"

#include "core/limits.h"
#include "ops/op_def.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

void allocate_outputs(const Operation& operation, std::span<const Value> inputs, std::span<Value> outputs,
                      const Limits& limits) {
  std::vector<ValueInfo> input_infos(inputs.size());
  std::vector<KnownInput> known(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_none()) continue;
    input_infos[i] = ValueInfo::of(inputs[i]);
    known[i] = {.info = &input_infos[i], .value = &inputs[i].tensor()};
    // Hidden here as they are from a plan, so that a rule cannot come to rely on them.
    if (!operation.def->shape_inputs.contains(i)) known[i].value = nullptr;
  }
  std::vector<ValueInfo> infos(outputs.size());
  ShapeContext::run_rule(operation, known, infos);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Shape shape = exact_shape(infos[i]);
    require_within(limits, infos[i].type, shape);
    outputs[i] = Tensor::empty(infos[i].type, std::move(shape));
  }
}

}  // namespace

std::vector<Value> evaluate(const Operation& operation, std::span<const Value> inputs, size_t num_outputs,
                            Environment& environment) {
  std::vector<Value> outputs(num_outputs);
  if (!operation.def->has(kDynamic)) allocate_outputs(operation, inputs, outputs, environment.limits);
  KernelContext::run_kernel(operation, inputs, outputs, environment);
  return outputs;
}

std::vector<Value> Interpreter::run(const Graph& graph, std::vector<Value> inputs) {
  check(inputs.size() == graph.inputs().size(), "the graph takes {} inputs, but is given {}", graph.inputs().size(),
        inputs.size());
  std::vector<Value> values(graph.edge_count());
  std::vector<size_t> reads(graph.edge_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    values[graph.inputs()[i]->id()] = inputs[i].is_tensor() ? inputs[i].tensor().contiguous() : std::move(inputs[i]);
  }
  const auto read_all = [&](const std::vector<Edge*>& edges) {
    std::vector<Value> result(edges.size());
    for (size_t i = 0; i < edges.size(); ++i) {
      const Edge* edge = edges[i];
      if (edge == nullptr) continue;
      result[i] = edge->constant() ? edge->constant()->load() : values[edge->id()];
      if (++reads[edge->id()] == edge->consumers().size() && !edge->is_graph_output()) values[edge->id()] = {};
    }
    return result;
  };
  for (const Node& node : graph.nodes()) {
    try {
      std::vector<Value> outputs = evaluate(node, read_all(node.inputs()), node.outputs().size(), *this);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (const Edge* edge = node.output(i)) values[edge->id()] = std::move(outputs[i]);
      }
    } catch (...) {
      rethrow_with_context(describe(node));
    }
  }
  return read_all(graph.outputs());
}

}  // namespace ferrule
