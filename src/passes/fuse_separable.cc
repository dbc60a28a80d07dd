// Joins a depthwise convolution to the 1×1 convolutions around it, so that the wide images between them need not exist.
#include "passes/conv_stage.h"
#include "passes/fusion.h"
#include "passes/rewrites.h"

namespace ferrule {

void fuse_separable(Graph& graph) {
  for (Node& node : graph.nodes()) {
    const ConvStage depthwise(&node);
    if (!depthwise.is_depthwise()) continue;
    std::vector<Node*> members{&node};
    Node* const before = node.input(0)->producer();
    if (const ConvStage expansion(before); expansion.is_one_by_one() && expansion.feeds_only(depthwise)) {
      members.insert(members.begin(), before);
    }
    Node* const after = node.output()->sole_consumer();
    if (const ConvStage projection(after); projection.is_one_by_one() && depthwise.feeds_only(projection)) {
      members.push_back(after);
    }
    if (members.size() > 1) fuse(graph, kFusedSeparable, members);
  }
  graph.remove_unused();
}

}  // namespace ferrule
