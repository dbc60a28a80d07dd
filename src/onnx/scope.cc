#include "onnx/scope.h"

#include "onnx/wire.h"

namespace ferrule::onnx {

Edge* Captures::input_for(std::string_view name, Graph& subgraph, size_t own_inputs) {
  Edge* outer = outer_.find(name);
  if (outer == nullptr) return nullptr;
  const size_t index = positions_.try_emplace(outer, edges_.size()).first->second;
  if (index == edges_.size()) edges_.push_back(outer);
  add_inputs(subgraph, own_inputs);
  return subgraph.inputs()[own_inputs + index];
}

void Captures::add_inputs(Graph& subgraph, size_t own_inputs) const {
  for (size_t i = subgraph.inputs().size() - own_inputs; i < edges_.size(); ++i) {
    subgraph.add_input(edges_[i]->name, edges_[i]->info.without_shape());
  }
}

void Scope::declare(std::string_view name) {
  if (!name.empty()) bindings_.try_emplace(name);
}

void Scope::define(std::string_view name, Edge* edge) {
  if (name.empty()) return;
  Binding& binding = bindings_[name];
  require(!binding.is_defined, "the value '{}' is defined twice", name);
  binding.is_defined = true;
  if (binding.edge == nullptr) {
    binding.edge = edge;
    return;
  }
  // The stand-in that earlier nodes read may have gone into other scopes, so it is given a producer and not replaced.
  require(edge != nullptr, "the value '{}' is never computed", name);
  graph_.add_node({.op_type = "Identity"}, {edge}, {binding.edge});
}

Edge* Scope::find(std::string_view name) {
  if (name.empty()) return nullptr;
  const auto found = bindings_.find(name);
  if (found == bindings_.end()) {
    require(captures_ != nullptr, "the value '{}' is not an input, an initializer or the output of a node", name);
    Edge* edge = captures_->input_for(name, graph_, own_inputs_);
    define(name, edge);
    return edge;
  }
  Binding& binding = found->second;
  if (!binding.is_defined && binding.edge == nullptr) {
    binding.edge = graph_.add_edge(std::string(name));
    has_forward_references_ = true;
  }
  return binding.edge;
}

}  // namespace ferrule::onnx
