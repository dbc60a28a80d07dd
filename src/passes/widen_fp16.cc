// Has operators on 16-bit floats run on the float kernels. A value that goes from one to the next stays a float, which
// is more exact than the model asks for, and lets the two be fused. A Cast is always given the rounded value.
#include <unordered_map>
#include <unordered_set>

#include "ops/inference.h"
#include "ops/op_def.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

bool takes_unrounded_floats(const OpDef& def) {
  const bool is_smooth = (def.traits & (kSmooth | kContracts | kRowWise | kPerItem)) != 0 ||
                         (def.pointwise.write && !def.has(kDiscontinuous));
  return is_smooth && def.has(kWidens);
}

class Widener {
 public:
  void visit(Graph& graph, Node& node) {
    if (node.is("Shape") && is_ours(node.input(0)))
      return graph.set_input(node, 0, node.input(0)->producer()->input(0));
    if (prepares_weights(node) || !is_of_16_bit_floats(node.output())) return;
    const bool follows_floats = std::ranges::any_of(node.inputs(), [&](const Edge* edge) { return is_ours(edge); });
    const bool moves = node.def->only_moves() || node.is("Where");
    if (!takes_unrounded_floats(*node.def) && !(moves && follows_floats)) return;
    const GraphBuilder build(graph, node);
    std::vector<Edge*> inputs = node.inputs();
    for (Edge*& input : inputs) {
      if (is_of_16_bit_floats(input))
        input = is_ours(input) ? input->producer()->input(0) : build.cast(input, DataType::kFloat32);
    }
    const std::vector<Edge*> results = build.node(
        {.op_type = node.op_type, .attributes = node.attributes, .domain = node.domain}, inputs, node.outputs().size());
    for (size_t i = 0; i < results.size(); ++i) {
      Edge* const output = node.output(i);
      if (output == nullptr) continue;
      graph.replace_uses(output, is_of_16_bit_floats(output)
                                     ? *narrowed_.insert(build.cast(results[i], output->info.type)).first
                                     : results[i]);
      if (is_of_16_bit_floats(output)) results[i]->narrow_type = output->info.type;
    }
  }

 private:
  // Nodes on large constants are left to be folded in their own type, so that the result is no wider than they are.
  bool prepares_weights(const Node& node) {
    bool is_large = false;
    for (const Edge* edge : node.inputs()) {
      const auto found = folded_.find(edge);
      if (edge && !edge->constant() && found == folded_.end()) return false;
      is_large |= edge && (edge->constant() ? edge->constant()->byte_size() > Constant::kSmallBytes : found->second);
    }
    for (const Edge* edge : node.outputs()) {
      if (edge) folded_[edge] = is_large;
    }
    return is_large;
  }

  bool is_ours(const Edge* edge) const { return narrowed_.contains(const_cast<Edge*>(edge)); }

  std::unordered_set<Edge*> narrowed_;            // Results of the casts that were added here.
  std::unordered_map<const Edge*, bool> folded_;  // Results of constants alone, and whether any of those is large.
};

}  // namespace

NodeHook fp16_widener() {
  return [widener = std::make_shared<Widener>()](Graph& graph, Node& node) { widener->visit(graph, node); };
}

}  // namespace ferrule
