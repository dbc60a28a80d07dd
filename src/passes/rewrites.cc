#include "passes/rewrites.h"

namespace ferrule {

Rewrites::Rewrites(std::vector<Canonicalization> canonicalizations, std::initializer_list<void (*)(Rules&)> families)
    : canonicalizations(std::move(canonicalizations)) {
  for (const auto add : families) add(rules);
}

bool Rewrites::apply_first(Graph& graph, Node& node, NearMisses& misses) const {
  if (!node.output() || !node.output()->is_used() || node.has_used_output(1)) return false;
  const GraphBuilder build(graph, node);
  Edge* replacement = nullptr;
  for (const Canonicalization rewrite : canonicalizations) {
    if (replacement == nullptr) replacement = rewrite(build, node);
  }
  if (replacement == nullptr) replacement = apply_rules(rules, build, node, misses);
  if (replacement) graph.replace_uses(node.output(), replacement);
  return replacement != nullptr;
}

}  // namespace ferrule
