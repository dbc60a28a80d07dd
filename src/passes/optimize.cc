#include "passes/optimize.h"

#include <algorithm>
#include <array>

#include "core/function_ref.h"
#include "ops/inference.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

constexpr std::array<Rewrite, 5> kBasicRewrites{remove_no_op, simplify_flattened_softmax, spell_out_batch_normalization,
                                                absorb_affine, absorb_padding};
constexpr std::array<Rewrite, 5> kExtendedRewrites{recognize_activation, recognize_normalization,
                                                   gather_attention_scales, widen_halves, widen_quantized};

// A sweep leaves work for the next only where dead nodes hid a pattern, or a subgraph has learnt of a constant.
constexpr int kMostSweeps = 8;

bool apply_first(std::span<const Rewrite> rewrites, Graph& graph, Node& node) {
  const auto is_used = [](const Edge* edge) { return edge && edge->is_used(); };
  if (!is_used(node.output()) || std::any_of(node.outputs().begin() + 1, node.outputs().end(), is_used)) return false;
  const GraphBuilder build(graph, node);
  return std::ranges::any_of(rewrites, [&](Rewrite rewrite) {
    Edge* const replacement = rewrite(build, node);
    if (replacement) graph.replace_uses(node.output(), replacement);
    return replacement != nullptr;
  });
}

void simplify(Graph& main, Optimization level) {
  bool changed = true;
  const auto rewrite = [&](Graph& graph, Node& node) {
    changed |= fold_constants(graph, node) || inline_constant_if(graph, node) || simplify_captures(graph, node) ||
               apply_first(kBasicRewrites, graph, node) ||
               (level >= Optimization::kExtended && apply_first(kExtendedRewrites, graph, node));
  };
  for (int sweep = 0; changed && sweep < kMostSweeps; ++sweep) {
    changed = false;
    infer_shapes(main, rewrite);
    for_each_graph(main, [&](Graph& graph) {
      changed |= merge_duplicates(graph);
      if (level >= Optimization::kExtended) changed |= merge_products(graph);
    });
  }
  if (changed) infer_shapes(main);
}

}  // namespace

void optimize(Graph& graph, Optimization level, Precision precision) {
  level == Optimization::kNone ? infer_shapes(graph) : simplify(graph, level);
  if (precision == Precision::kMixed) narrow_tables(graph);
  if (level < Optimization::kExtended) return;
  for_each_graph(graph, [](Graph& each) {
    omit_unused_outputs(each);
    fuse_attention(each);
    fuse_pointwise(each);
    fuse_separable(each);
    fuse_gated(each);
  });
}

}  // namespace ferrule
