// Groups elementwise nodes so that they make one pass over memory, and joins each group to the GEMM that feeds it.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "passes/fusion.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// Keeps the values of a group few enough to stay in the first-level cache.
constexpr size_t kMostMembers = 10;

bool is_gemm(const Node& node) {
  const bool is_integer_gemm = is_fused(node, kFusedGemm);
  return (node.is("Conv") || node.is("ConvTranspose") || node.is("MatMul") || node.is("Gemm") ||
          is_block_quantized_gemm(node) || is_integer_gemm) &&
         is_float32(node.output());
}

bool quantizes(const Node& node) { return node.is("QuantizeLinear") && is_fixed_quantization(node); }
bool dequantizes(const Node& node) { return node.is("DequantizeLinear") && is_fixed_quantization(node); }

// Bytes are less to read than floats, so each elementwise reader is given a DequantizeLinear of its own.
void unshare_dequantizations(Graph& graph) {
  for (Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs().size() && is_pointwise(node); ++i) {
      const Node* const shared = node.input(i) && !node.input(i)->sole_consumer() ? node.input(i)->producer() : nullptr;
      if (!shared || !dequantizes(*shared)) continue;
      Edge* const copy = GraphBuilder(graph, node).node(static_cast<const Operation&>(*shared), shared->inputs(), 1)[0];
      copy->info = shared->output()->info;
      graph.set_input(node, i, copy);
    }
  }
}

// A value that is broadcast later would be computed many times over inside the group.
bool is_smaller(const ValueInfo& value, const ValueInfo& result) {
  if (!value.shape || !result.shape) return false;
  for (int axis = 1; axis <= std::ssize(*result.shape); ++axis) {
    if (result.dim(-axis) != 1 && (axis > std::ssize(*value.shape) || value.dim(-axis) == 1)) return true;
  }
  return false;
}

class Group {
 public:
  Group(Node& root, const std::unordered_map<const Node*, size_t>& order) : order_(order), members_{&root} {}

  /// Takes in the latest node of a kind whose result only the group reads. Returns false if there is none.
  bool take_latest(bool (*is_of_kind)(const Node&)) {
    Node* latest = nullptr;
    for (const Node* member : members_) {
      for (const Edge* edge : member->inputs()) {
        Node* const producer = edge ? edge->producer() : nullptr;
        if (!producer || has(producer) || !is_of_kind(*producer) || !is_private(*edge)) continue;
        if (!latest || order_.at(producer) > order_.at(latest)) latest = producer;
      }
    }
    if (latest) members_.push_back(latest);
    return latest != nullptr;
  }

  std::vector<Node*>& members() { return members_; }

 private:
  bool has(const Node* node) const { return std::ranges::find(members_, node) != members_.end(); }
  bool is_private(const Edge& edge) const {
    return !edge.is_graph_output() && !is_smaller(edge.info, members_.front()->output()->info) &&
           std::ranges::all_of(edge.consumers(), [&](const Node* consumer) { return has(consumer); });
  }

  const std::unordered_map<const Node*, size_t>& order_;
  std::vector<Node*> members_;
};

}  // namespace

void fuse_pointwise(Graph& graph) {
  unshare_dequantizations(graph);
  std::vector<Node*> nodes;
  std::unordered_map<const Node*, size_t> order;
  for (Node& node : graph.nodes()) {
    order[&node] = nodes.size();
    nodes.push_back(&node);
  }
  std::unordered_set<const Node*> fused;
  for (Node* root : std::views::reverse(nodes)) {
    if (fused.contains(root) || !(is_pointwise(*root) || quantizes(*root))) continue;
    if (std::ranges::all_of(root->inputs(), [](const Edge* edge) { return !edge || edge->constant(); })) continue;
    Group group(*root, order);
    while (group.members().size() < kMostMembers && group.take_latest(is_pointwise)) continue;
    const bool has_gemm = group.take_latest(is_gemm);
    // A GEMM writes floats, and its nodes are better left to it.
    if (has_gemm && quantizes(*root)) continue;
    while (!has_gemm && group.members().size() < 2 * kMostMembers && group.take_latest(dequantizes)) continue;
    std::vector<Node*>& members = group.members();
    if (members.size() == 1) continue;
    // The GEMM reads no other member, so it may come first.
    std::ranges::sort(members, {}, [&](const Node* node) { return is_gemm(*node) ? 0 : order.at(node) + 1; });
    fuse(graph, has_gemm ? kFusedGemm : kFusedPointwise, members);
    fused.insert(members.begin(), members.end());
  }
  graph.remove_unused();
}

}  // namespace ferrule
