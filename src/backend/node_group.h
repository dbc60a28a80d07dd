#pragma once

#include <vector>

#include "graph/graph.h"
#include "graph/matmul_precisions.h"

namespace ferrule {

/// The standard nodes that a node stands for: its body if it is a fused one, and otherwise itself.
class NodeGroup {
 public:
  explicit NodeGroup(const Node& node);

  const std::vector<const Node*>& nodes() const { return nodes_; }
  const Node& first() const { return *nodes_.front(); }
  /// Of a fused node.
  const Graph& body() const { return node_.attributes.graph("body"); }
  /// Which input of the whole an edge is, or -1 if it is omitted, made within the group, or a scalar kept in the body.
  int position(const Edge* edge) const;
  /// Null if the edge is omitted or not constant.
  const Constant* constant(const Edge* edge) const;

 private:
  const Node& node_;
  const std::vector<Edge*>& inputs_;
  std::vector<const Node*> nodes_;
};

/// The strictest that any of its nodes is given by name, or else the usual one.
MatmulPrecision precision_of(const NodeGroup& group, const MatmulPrecisions& precisions);

}  // namespace ferrule
