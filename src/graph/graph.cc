#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/check.h"

namespace ferrule {

std::vector<Graph*> Operation::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.content)) graphs.push_back(graph->get());
  }
  return graphs;
}

std::string describe(const Operation& operation) {
  if (operation.name.empty()) return format_text("an unnamed node ({})", operation.op_type);
  return format_text("node '{}' ({})", operation.name, operation.op_type);
}

bool Node::has_used_output(size_t first) const {
  for (size_t i = first; i < outputs_.size(); ++i) {
    if (outputs_[i] && outputs_[i]->is_used()) return true;
  }
  return false;
}

Edge* Graph::add_edge(std::string name) {
  Edge& edge = edges_.emplace_back(static_cast<int>(edges_.size()));
  edge.name = std::move(name);
  return &edge;
}

Edge* Graph::add_input(std::string name, ValueInfo info) {
  Edge* edge = inputs_.emplace_back(add_edge(std::move(name)));
  edge->info = std::move(info);
  return edge;
}

Edge* Graph::add_constant(ConstantPtr constant, std::string name) {
  Edge* edge = add_edge(std::move(name));
  edge->info = ValueInfo::of(constant->type(), constant->shape());
  edge->constant_ = std::move(constant);
  return edge;
}

std::vector<Edge*> Graph::add_stand_ins(std::vector<Edge*> edges) {
  for (Edge*& edge : edges) {
    if (edge) edge = edge->constant() ? add_constant(edge->constant()) : add_input(edge->name, edge->info);
  }
  return edges;
}

void Graph::add_output(Edge* edge) {
  edge->output_positions_.push_back(outputs_.size());
  outputs_.push_back(edge);
}

void Graph::set_outputs(std::span<Edge* const> edges) {
  for (Edge* edge : std::exchange(outputs_, {})) edge->output_positions_.clear();
  for (Edge* edge : edges) add_output(edge);
}

Node& Graph::add_node(Operation operation, std::vector<Edge*> inputs, std::vector<Edge*> outputs, Node* before) {
  const auto position = nodes_.emplace(before ? before->position_ : nodes_.end(), std::move(operation));
  Node& node = *position;
  node.position_ = position;
  set_inputs(node, std::move(inputs));
  node.outputs_ = std::move(outputs);
  for (Edge* edge : node.outputs_) {
    if (edge) edge->producer_ = &node;
  }
  return node;
}

std::vector<Edge*> Graph::add_copy_of(const Graph& other, std::span<Edge* const> inputs, Node* before) {
  check(inputs.size() == other.inputs_.size(), "graph '{}' takes {} inputs, but is given {}", other.name,
        other.inputs_.size(), inputs.size());
  std::unordered_map<const Edge*, Edge*> copies{{nullptr, nullptr}};
  for (size_t i = 0; i < inputs.size(); ++i) copies[other.inputs_[i]] = inputs[i];
  const auto copy_all = [&](std::vector<Edge*> edges) {
    for (Edge*& edge : edges) {
      const auto [entry, is_new] = copies.try_emplace(edge);
      if (is_new) {
        entry->second = add_edge(edge->name);
        entry->second->info = edge->info;
        entry->second->narrow_type = edge->narrow_type;
        entry->second->constant_ = edge->constant_;
      }
      edge = entry->second;
    }
    return edges;
  };
  for (const Node& node : other.nodes_) {
    Operation operation = static_cast<const Operation&>(node);
    for (Attribute& attribute : operation.attributes) {
      if (auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.content)) {
        *graph = std::make_shared<Graph>((*graph)->clone());
      }
    }
    add_node(std::move(operation), copy_all(node.inputs_), copy_all(node.outputs_), before);
  }
  return copy_all(other.outputs_);
}

void Graph::set_inputs(Node& node, std::vector<Edge*> inputs) {
  for (size_t i = 0; i < node.inputs_.size(); ++i) set_input(node, i, nullptr);
  node.inputs_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) set_input(node, i, inputs[i]);
}

void Graph::set_input(Node& node, size_t index, Edge* edge) {
  node.inputs_.resize(std::max(node.inputs_.size(), index + 1));
  node.consumer_positions_.resize(node.inputs_.size());
  if (Edge* const old = std::exchange(node.inputs_[index], edge)) {
    // The last use takes the place of this one.
    const uint32_t place = node.consumer_positions_[index];
    Node* const last = old->consumers_[place] = old->consumers_.back();
    last->consumer_positions_[old->input_positions_[place] = old->input_positions_.back()] = place;
    old->consumers_.pop_back();
    old->input_positions_.pop_back();
  }
  if (edge == nullptr) return;
  node.consumer_positions_[index] = static_cast<uint32_t>(edge->consumers_.size());
  edge->consumers_.push_back(&node);
  edge->input_positions_.push_back(static_cast<uint32_t>(index));
}

void Graph::omit_output(Node& node, size_t index) {
  if (Edge* edge = std::exchange(node.outputs_[index], nullptr)) edge->producer_ = nullptr;
}

void Graph::replace_uses(Edge* from, Edge* to) {
  if (from == to) return;
  // One edge now serves the readers of both, so it is narrow only if all of them allow that.
  if (!to->is_used()) {
    if (to->producer_) to->narrow_type = from->narrow_type;
  } else if (to->narrow_type != from->narrow_type) {
    to->narrow_type = DataType::kUndefined;
  }
  while (!from->consumers_.empty()) set_input(*from->consumers_.back(), from->input_positions_.back(), to);
  for (const size_t position : std::exchange(from->output_positions_, {})) {
    outputs_[position] = to;
    to->output_positions_.push_back(position);
  }
  if (to->name.empty()) to->name = from->name;
}

void Graph::remove_input(size_t index) { inputs_.erase(inputs_.begin() + static_cast<ptrdiff_t>(index)); }

void Graph::remove_node(Node& node) {
  set_inputs(node, {});
  for (size_t i = 0; i < node.outputs_.size(); ++i) omit_output(node, i);
  nodes_.erase(node.position_);
}

void Graph::remove_unused() {
  for (auto next = nodes_.end(); next != nodes_.begin();) {
    Node& node = *std::prev(next);
    if (node.has_used_output()) {
      --next;
    } else {
      remove_node(node);
    }
  }
  for (Edge& edge : edges_) {
    if (!edge.is_used()) edge.constant_.reset();
  }
}

void Graph::sort() {
  enum class Mark : uint8_t { kNew, kOpen, kPlaced };
  std::unordered_map<const Node*, Mark> marks;
  std::vector<Node*> order;
  // The search keeps its own stack, since a chain of nodes may be longer than the call stack is deep.
  std::vector<std::pair<Node*, size_t>> stack;
  const auto visit = [&](Node* node) {
    Mark& mark = marks[node];
    if (mark == Mark::kOpen) fail(ErrorCode::kInvalidModel, "{} depends on its own output", describe(*node));
    if (mark == Mark::kPlaced) return;
    mark = Mark::kOpen;
    stack.emplace_back(node, 0);
  };
  for (Node& root : nodes_) {
    for (visit(&root); !stack.empty();) {
      auto& [node, next_input] = stack.back();
      if (next_input == node->inputs_.size()) {
        marks[node] = Mark::kPlaced;
        order.push_back(node);
        stack.pop_back();
      } else if (const Edge* edge = node->inputs_[next_input++]; edge && edge->producer_) {
        visit(edge->producer_);
      }
    }
  }
  for (const Node* node : order) nodes_.splice(nodes_.end(), nodes_, node->position_);
}

void Graph::release_constants() {
  for (Edge& edge : edges_) edge.constant_.reset();
  for (const Node& node : nodes_) std::ranges::for_each(node.subgraphs(), &Graph::release_constants);
}

Graph Graph::clone() const {
  Graph copy;
  copy.name = name;
  copy.limits = limits;
  for (const Edge* input : inputs_) copy.add_input(input->name, input->info);
  for (Edge* output : copy.add_copy_of(*this, copy.inputs_)) copy.add_output(output);
  return copy;
}

void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> visit) {
  for (const Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) for_each_graph(*subgraph, visit);
  }
  visit(graph);
}

std::vector<const Constant*> constants_of(const Graph& graph) {
  std::vector<const Constant*> constants;
  std::unordered_set<const Constant*> seen;
  const auto add = [&](const Constant* constant) {
    if (constant && seen.insert(constant).second) constants.push_back(constant);
  };
  for (const Node& node : graph.nodes()) {
    for (const Edge* edge : node.inputs()) add(edge ? edge->constant().get() : nullptr);
    for (const Graph* subgraph : node.subgraphs()) std::ranges::for_each(constants_of(*subgraph), add);
  }
  for (const Edge* edge : graph.outputs()) add(edge->constant().get());
  return constants;
}

Edge* find_edge(const Graph& graph, std::string_view name) {
  const auto among = [&](const std::vector<Edge*>& edges) -> Edge* {
    const auto found = std::ranges::find_if(edges, [&](const Edge* edge) { return edge && edge->name == name; });
    return found == edges.end() ? nullptr : *found;
  };
  for (const Node& node : graph.nodes()) {
    if (Edge* edge = among(node.outputs())) return edge;
    if (Edge* edge = among(node.inputs())) return edge;
  }
  Edge* const input = among(graph.inputs());
  return input ? input : among(graph.outputs());
}

}  // namespace ferrule
