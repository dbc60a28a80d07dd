// Joins a depthwise convolution to the 1×1 convolutions around it, so that the wide images between them need not exist.
#include "passes/conv_stage.h"
#include "passes/fusion.h"
#include "passes/rewrites.h"

namespace ferrule {

void fuse_separable(Graph& graph, NearMisses& misses) {
  for (Node& node : graph.nodes()) {
    const ConvStage depthwise(&node);
    if (!depthwise.is_depthwise()) continue;
    std::vector<Node*> members{&node};
    const auto joins = [&](const Node* neighbour, const ConvStage& first, const ConvStage& second) {
      if (!ConvStage(neighbour).is_one_by_one()) return false;
      if (first.feeds_only(second)) return true;
      misses.add(*neighbour, "part of a separable block",
                 "the image between the two convolutions is read elsewhere, or broadcast");
      return false;
    };
    if (Node* const before = node.input(0)->producer(); joins(before, ConvStage(before), depthwise))
      members.insert(members.begin(), before);
    if (Node* const after = node.output()->sole_consumer(); joins(after, depthwise, ConvStage(after)))
      members.push_back(after);
    if (members.size() > 1) fuse(graph, kFusedSeparable, members);
  }
  graph.remove_unused();
}

}  // namespace ferrule
