#include "network/network_state.h"

#include <algorithm>

#include "core/check.h"
#include "ops/custom.h"
#include "ops/inference.h"
#include "ops/registry.h"

namespace ferrule {

NetworkState& NetworkState::of(const Network& network) {
  check(network.state_ != nullptr, "the network has been moved from");
  return *network.state_;
}

void NetworkState::adopt(Model parsed) {
  model = std::move(parsed);
  const Graph& graph = model.graph;
  const auto first_defaulted = graph.inputs().begin() + std::ssize(model.inputs);
  inputs.assign(graph.inputs().begin(), first_defaulted);
  defaulted.assign(first_defaulted, graph.inputs().end());

  resolve_custom_operators(model.graph, operators, &model);
  require_supported_operators(graph);
  try {
    infer_without_rewriting(model.graph);
  } catch (const Error& error) {
    rethrow_recoded(error, ErrorCode::kInvalidArgument, ErrorCode::kInvalidModel);
  }

  for (Edge* edge : graph.inputs()) named.emplace(edge->name, edge);
  for (size_t i = 0; i < model.outputs.size(); ++i) named.emplace(model.outputs[i].name, graph.outputs()[i]);
  for (const Node& node : graph.nodes()) {
    for (const std::vector<Edge*>* edges : {&node.inputs(), &node.outputs()}) {
      for (Edge* edge : *edges) {
        if (edge && !edge->name.empty()) named.emplace(edge->name, edge);
      }
    }
  }
}

Model NetworkState::snapshot() const {
  check(!model.outputs.empty(), "the network has no output; mark one first");
  Model copy{{},
             model.inputs,
             model.overridable_initializers,
             model.defaults,
             model.outputs,
             model.metadata,
             model.precisions};
  std::map<const Edge*, Edge*> copied;
  for (const std::vector<Edge*>* edges : {&inputs, &defaulted}) {
    for (const Edge* edge : *edges) copied[edge] = copy.graph.add_input(edge->name, edge->info);
  }
  std::vector<Edge*> arguments = model.graph.inputs();
  for (Edge*& edge : arguments) edge = copied.at(edge);
  copy.graph.set_outputs(copy.graph.add_copy_of(model.graph, arguments));
  copy.graph.remove_unused();
  return copy;
}

std::vector<Edge*> NetworkState::add_node(Operation operation, const std::vector<Edge*>& operands, size_t num_outputs) {
  operation.name = new_name(operation.op_type);
  Graph trial;
  const std::vector<Edge*> stand_ins = trial.add_stand_ins(operands);
  for (size_t i = 0; i < num_outputs; ++i) trial.add_output(trial.add_edge());
  const Node& tried = trial.add_node(std::move(operation), stand_ins, trial.outputs());
  resolve_custom_operators(trial, operators);
  try {
    infer_without_rewriting(trial);
  } catch (const Error& error) {
    // It is the call that is wrong, and no model yet.
    rethrow_recoded(error, ErrorCode::kInvalidModel, ErrorCode::kInvalidArgument);
  }
  std::vector<Edge*> outputs;
  for (const Edge* edge : tried.outputs()) {
    Edge* const output = outputs.emplace_back(model.graph.add_edge());
    output->info = edge->info;
    rename(*output, edge == tried.output() ? tried.name : new_name(tried.op_type));
  }
  model.graph.add_node(static_cast<const Operation&>(tried), operands, outputs);
  return outputs;
}

std::string NetworkState::new_name(std::string_view stem) {
  while (true) {
    std::string name = format_text("{}_{}", stem, ++serial);
    if (!named.contains(name)) return name;
  }
}

void NetworkState::require_unused(const std::string& name) const {
  check(!name.empty(), "a tensor's name cannot be empty");
  check(!named.contains(name), "the network has a tensor named '{}' already", name);
}

void NetworkState::rename(Edge& edge, const std::string& name) {
  if (name == edge.name && !name.empty()) return;
  require_unused(name);
  if (const auto old = named.find(edge.name); old != named.end() && old->second == &edge) {
    for (std::vector<ValueSpec>* specs : {&model.inputs, &model.overridable_initializers, &model.outputs}) {
      for (ValueSpec& spec : *specs) {
        if (spec.name == edge.name) spec.name = name;
      }
    }
    named.erase(old);
  }
  named[edge.name = name] = &edge;
}

}  // namespace ferrule
