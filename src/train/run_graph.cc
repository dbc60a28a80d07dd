#include "train/run_graph.h"

#include <algorithm>

#include "core/data_type.h"
#include "core/map_tensors.h"
#include "ops/interpreter.h"
#include "ops/op_def.h"
#include "plan/program.h"
#include "train/control_flow.h"
#include "train/gradients/rules.h"
#include "train/step_trace.h"

namespace ferrule::train {
namespace {

size_t used_outputs(const Node& node) {
  size_t count = node.outputs().size();
  while (count > 1 && (node.output(count - 1) == nullptr || !node.output(count - 1)->is_used())) --count;
  return node.is("Split") ? node.outputs().size() : std::max<size_t>(count, node.def->outputs.least);
}

bool has_history(const Value& value) {
  if (value.is_tensor()) return value.tensor().requires_grad();
  return value.is_sequence() && std::ranges::any_of(value.items(), has_history);
}

// Strings, maps and the like run on the reference kernels, and have no history.
std::vector<Value> run_on_reference(const Node& node, std::vector<Value> inputs) {
  if (Trace::active()) fail(ErrorCode::kUnsupported, "it cannot be traced");
  for (Value& input : inputs) {
    if (is_grad_enabled() && has_history(input) && std::ranges::any_of(node.outputs(), [](const Edge* output) {
          return output && !is_integer(output->info.type);
        })) {
      fail(ErrorCode::kUnsupported, "it has no gradient");
    }
    input = map_tensors(input, [](const Tensor& tensor) { return bare(tensor).to(Device()).contiguous(); });
  }
  Interpreter interpreter{Threads(get_num_threads())};
  return evaluate(node, inputs, node.outputs().size(), interpreter);
}

bool has_gradient(const Node& node) {
  return node.is("Identity") || follows_flow(node) || find_gradient(node, used_outputs(node));
}

std::vector<Value> run_node(const Node& node, std::vector<Value> inputs, Device device) {
  if (node.is("Identity")) return inputs;
  if (follows_flow(node)) return follow_flow(node, std::move(inputs), device);
  if (is_dynamic(node) && !(node.def->has(kDynamic) && has_gradient(node) && has_history(inputs[0])))
    return run_on_reference(node, std::move(inputs));
  Tensors operands;
  for (const Value& input : inputs) {
    Tensor& operand = operands.emplace_back(input.is_none() ? Tensor() : input.tensor());
    if (is_float(operand.type()) && operand.size() > 1) operand = operand.to(device);
  }
  const Tensors outputs = run(node, operands, used_outputs(node));
  return {outputs.begin(), outputs.end()};
}

Tensor constant_of(const Edge& edge) {
  Tensor tensor = edge.constant()->load();
  if (StepTrace* const step = StepTrace::active()) step->fix(tensor);
  return tensor;
}

void count_missing(const Graph& graph, const std::vector<bool>& trained_inputs, std::map<std::string, int>& missing) {
  std::vector<bool> is_trained(graph.edge_count());
  for (size_t i = 0; i < trained_inputs.size(); ++i) is_trained[graph.inputs()[i]->id()] = trained_inputs[i];
  const auto trained = [&](const Edge* edge) { return edge && is_trained[edge->id()]; };
  const auto may_be_float = [](const Edge* edge) {
    return is_float(edge->info.type) || edge->info.type == DataType::kUndefined;
  };
  for (const Node& node : graph.nodes()) {
    if (ignores_elements(*node.def) || std::ranges::none_of(node.inputs(), trained)) continue;
    for (const Edge* output : node.outputs()) {
      if (output) is_trained[output->id()] = may_be_float(output);
    }
    if (!has_gradient(node) && std::ranges::any_of(node.outputs(), trained)) ++missing[node.op_type];
    for (const Graph* subgraph : node.subgraphs()) {
      std::vector<bool> inner;
      for (size_t rest = subgraph->inputs().size(); const Edge* input : subgraph->inputs()) {
        inner.push_back(rest <= node.num_captures ? trained(node.input(node.inputs().size() - rest))
                                                  : may_be_float(input));
        --rest;
      }
      count_missing(*subgraph, inner, missing);
    }
  }
}

}  // namespace

std::vector<Value> run_graph(const Graph& graph, std::vector<Value> inputs, Device device) {
  std::vector<Value> values(graph.edge_count());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]->id()] = std::move(inputs[i]);
  const auto value_of = [&](const Edge* edge) {
    return edge == nullptr ? Value() : edge->constant() ? Value(constant_of(*edge)) : values[edge->id()];
  };
  std::vector<size_t> reads(graph.edge_count());
  for (const Node& node : graph.nodes()) {
    std::vector<Value> operands;
    for (const Edge* edge : node.inputs()) {
      operands.push_back(value_of(edge));
      if (edge && ++reads[edge->id()] == edge->consumers().size() && !edge->is_graph_output()) values[edge->id()] = {};
    }
    try {
      std::vector<Value> results = run_node(node, std::move(operands), device);
      for (size_t i = 0; i < results.size(); ++i) {
        if (node.output(i) && node.output(i)->is_used()) values[node.output(i)->id()] = std::move(results[i]);
      }
    } catch (...) {
      rethrow_with_context(describe(node));
    }
  }
  std::vector<Value> outputs;
  for (const Edge* edge : graph.outputs()) outputs.push_back(value_of(edge));
  return outputs;
}

std::map<std::string, int> nodes_without_gradient(const Graph& graph, const std::vector<bool>& trained_inputs) {
  std::map<std::string, int> missing;
  count_missing(graph, trained_inputs, missing);
  return missing;
}

}  // namespace ferrule::train
