// An activation function between bytes has only 256 cases, however many steps a quantizer has made of it.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ops/fused/fused.h"
#include "passes/fusion.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

constexpr size_t kMostLookupNodes = 24;

class Lookup {
 public:
  /// Takes in a node, after those that it reads from. Returns false if they have more than one source.
  bool take(Node& node) {
    if (std::ranges::count(members, &node) > 0) return true;
    if (++taken_ > kMostLookupNodes) return false;
    for (const Edge* edge : node.inputs()) {
      const bool is_parameter =
          !edge || (is_pointwise(node) ? edge->value() && edge->value()->rank() == 0 : edge != node.input(0));
      if (!is_parameter && !take_source(node, *edge)) return false;
    }
    members.push_back(&node);
    return true;
  }

  std::vector<Node*> members;

 private:
  bool take_source(const Node& reader, const Edge& edge) {
    Node* const producer = edge.producer();
    if (!reader.is("DequantizeLinear")) {
      return producer && (is_pointwise(*producer) || is_fixed_quantization(*producer)) && take(*producer);
    }
    // Bytes are either a step on the way from the source, or the source.
    Lookup further = *this;
    if (producer && is_fixed_quantization(*producer) && edge.sole_consumer() && further.take(*producer)) {
      *this = std::move(further);
      return true;
    }
    taken_ = further.taken_;
    if (source_ == nullptr) source_ = &edge;
    return source_ == &edge;
  }

  const Edge* source_ = nullptr;
  size_t taken_ = 0;
};

}  // namespace

void fuse_lookups(Graph& graph) {
  std::vector<Node*> roots;
  for (Node& node : graph.nodes()) {
    if (node.is("QuantizeLinear") && is_fixed_quantization(node)) roots.push_back(&node);
  }
  std::unordered_set<const Node*> fused;
  for (Node* root : std::views::reverse(roots)) {
    Lookup lookup;
    if (fused.contains(root) || !lookup.take(*root) || !lookup.members.front()->is("DequantizeLinear")) continue;
    // A change of scale alone is quicker to compute.
    if (lookup.members.size() == 2) continue;
    fuse(graph, kFusedLookup, lookup.members);
    fused.insert(lookup.members.begin(), lookup.members.end());
  }
  graph.remove_unused();
}

}  // namespace ferrule
