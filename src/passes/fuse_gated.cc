// Joins the scaling that ends a squeeze-and-excite block to the 1×1 convolution after it, whose weights can take it.
#include "passes/conv_stage.h"
#include "passes/fusion.h"
#include "passes/rewrites.h"

namespace ferrule {

void fuse_gated(Graph& graph) {
  const auto is_gate = [](const Edge* edge) {
    return edge->info.rank() == 4 && edge->info.dim(2) == 1 && edge->info.dim(3) == 1 && !edge->constant();
  };
  for (Node& node : graph.nodes()) {
    const ConvStage projection(&node);
    if (!projection.is_one_by_one() || !projection.only_convolves_image()) continue;
    const Node* const scaling = made_only_for_one(node.input(0), "Mul");
    if (!scaling || is_gate(scaling->input(0)) == is_gate(scaling->input(1))) continue;
    if (scaling->input(0)->constant() || scaling->input(1)->constant()) continue;
    fuse(graph, kFusedGated, std::array{node.input(0)->producer(), &node});
  }
  graph.remove_unused();
}

}  // namespace ferrule
