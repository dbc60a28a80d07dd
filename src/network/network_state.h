#pragma once

#include <map>

#include "ferrule/network.h"
#include "graph/model.h"

namespace ferrule {

/// What a Network and its tensors share. The graph holds nodes as they were added, and its edges have no symbols.
struct NetworkState {
  static NetworkState& of(const Network& network);

  /// Takes over a model that has been read.
  void adopt(Model parsed);
  /// A model of its own, with the nodes that the outputs need.
  Model snapshot() const;

  /// Throws, and adds nothing, if the inputs do not suit the operator.
  std::vector<Edge*> add_node(Operation operation, const std::vector<Edge*>& operands, size_t num_outputs);
  /// A name that no tensor has yet.
  std::string new_name(std::string_view stem);
  void require_unused(const std::string& name) const;
  void rename(Edge& edge, const std::string& name);

  Model model;                   ///< Its graph's inputs are in the order in which they were added.
  std::vector<Edge*> inputs;     ///< One for each of the model's.
  std::vector<Edge*> defaulted;  ///< One for each of its overridable initializers.
  std::vector<CustomOperator> operators;
  std::map<std::string, Edge*, std::less<>> named;
  int64_t serial = 0;
};

}  // namespace ferrule
