// Joins a depthwise convolution to the 1×1 convolutions around it, so that the wide images between them need not exist.
#include <algorithm>

#include "ops/fused/fused.h"
#include "passes/fusion.h"
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// A Conv of images with constant weights, alone or at the start of a fused node.
class ConvStage {
 public:
  explicit ConvStage(const Node* node) : node_(node) {
    if (node == nullptr) return;
    const Graph* const body = node->op_type == kFusedProduct ? fused_body(*node) : nullptr;
    const Node& first = body ? body->nodes().front() : *node;
    // In a fused node, the first inputs are those of its first part.
    if (!first.is("Conv") || !is_float32(node->output()) || first.input(0) == first.input(1)) return;
    const ConstantPtr& weights = node->input(1)->constant();
    if (!weights || weights->shape().size() != 4 || weights->byte_size() == 0) return;
    conv_ = &first;
    filters_ = weights->shape();
  }

  bool is_depthwise() const { return conv_ && groups() > 1 && filters_[0] == groups() && filters_[1] == 1; }
  bool is_one_by_one() const {
    return conv_ && groups() == 1 && filters_[2] == 1 && filters_[3] == 1 && all_are("strides", 1) &&
           all_are("pads", 0);
  }

  /// Whether this stage's result has the shape of its Conv's, and nothing reads it but the Conv of the next.
  bool feeds_only(const ConvStage& next) const {
    const Edge* const result = node_->output();
    return result->info.shape && result->info.shape == conv_->output()->info.shape && next.node_->input(0) == result &&
           result->sole_consumer() && next.conv_->input(0)->sole_consumer();
  }

 private:
  int64_t groups() const { return conv_->attributes.integer("group", 1); }
  bool all_are(std::string_view attribute, int64_t value) const {
    return std::ranges::all_of(conv_->attributes.integers(attribute), [&](int64_t each) { return each == value; });
  }

  const Node* node_;
  const Node* conv_ = nullptr;
  Shape filters_;
};

}  // namespace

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
