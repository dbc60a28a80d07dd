#include "backend/node_group.h"

#include <algorithm>

#include "ops/fused/fused.h"

namespace ferrule {

NodeGroup::NodeGroup(const Node& node)
    : node_(node), inputs_(fused_body(node) ? fused_body(node)->inputs() : node.inputs()) {
  if (const Graph* body = fused_body(node)) {
    for (const Node& part : body->nodes()) nodes_.push_back(&part);
  } else {
    nodes_.push_back(&node);
  }
}

int NodeGroup::position(const Edge* edge) const {
  const auto found = std::ranges::find(inputs_, edge);
  return edge == nullptr || found == inputs_.end() ? -1 : static_cast<int>(found - inputs_.begin());
}

const Constant* NodeGroup::constant(const Edge* edge) const {
  if (const int index = position(edge); index >= 0) edge = node_.input(index);
  return edge ? edge->constant().get() : nullptr;
}

MatmulPrecision precision_of(const NodeGroup& group, const MatmulPrecisions& precisions) {
  std::optional<MatmulPrecision> strictest;
  for (const Node* node : group.nodes()) {
    if (const auto found = precisions.by_node.find(node->name); found != precisions.by_node.end())
      strictest = std::min(found->second, strictest.value_or(found->second));
  }
  return strictest.value_or(precisions.usual);
}

}  // namespace ferrule
