// What the names in an ONNX graph stand for.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace ferrule::onnx {

class Scope;

/// The values that the subgraphs of one node read from the scope around it.
class Captures {
 public:
  explicit Captures(Scope& outer) : outer_(outer) {}

  const std::vector<Edge*>& edges() const { return edges_; }
  /// The input of `subgraph` that stands for an outer name, given how many inputs it declares itself.
  Edge* input_for(std::string_view name, Graph& subgraph, size_t own_inputs);
  /// Gives `subgraph` an input for every capture so far.
  void add_inputs(Graph& subgraph, size_t own_inputs) const;

 private:
  Scope& outer_;
  std::vector<Edge*> edges_;
  std::unordered_map<const Edge*, size_t> positions_;
};

/// The names of one graph or of one call of a function. They must outlive the scope.
class Scope {
 public:
  /// Names that the scope lacks are sought through `captures`, which add to the `own_inputs` of the graph.
  explicit Scope(Graph& graph, Captures* captures = nullptr, size_t own_inputs = 0)
      : graph_(graph), captures_(captures), own_inputs_(own_inputs) {}

  Graph& graph() const { return graph_; }

  /// Announces a name that `define` will bind, so that a node may read it before its producer is listed.
  void declare(std::string_view name);
  /// Binds a name once. Null stands for an optional argument that the caller of a function left out.
  void define(std::string_view name, Edge* edge);
  /// Null for the empty name. Throws if the name is unknown.
  Edge* find(std::string_view name);

  /// Whether a name was read before it was defined, so that the graph needs sorting.
  bool has_forward_references() const { return has_forward_references_; }

 private:
  struct Binding {
    Edge* edge = nullptr;
    bool is_defined = false;
  };

  Graph& graph_;
  Captures* captures_;
  size_t own_inputs_;
  std::unordered_map<std::string_view, Binding> bindings_;
  bool has_forward_references_ = false;
};

}  // namespace ferrule::onnx
