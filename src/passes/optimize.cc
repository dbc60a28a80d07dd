#include "passes/optimize.h"

#include <algorithm>
#include <array>

#include "core/function_ref.h"
#include "ops/inference.h"
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

constexpr auto kBasicRewrites = std::to_array<Rewrite>({remove_no_op, simplify_sizes, simplify_flattened_softmax,
                                                        decompose_batch_normalization, absorb_affine, absorb_padding});
constexpr auto kExtendedRewrites =
    std::to_array<Rewrite>({recognize_activation, recognize_normalization, recognize_einsum_projection,
                            gather_attention_scales, repeat_heads_last, decompose_qlinear_gemm,
                            decompose_block_quantized_gemm, pool_bytes_as_floats, put_narrow_weights_right});
constexpr auto kWeightRewrites = std::to_array<Rewrite>({recognize_quantized_gemm, recognize_block_quantized_gemm});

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

// What is done for narrow types comes first, in sweeps that other models are spared.
void rewrite_narrow_types(Graph& main, size_t& bytes_to_spare, Composites composites) {
  bool dequantizes = false;
  bool has_fp16 = false;
  for_each_graph(main, [&](const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      dequantizes |= node.op_type == "DequantizeLinear";
      has_fp16 |= std::ranges::any_of(node.inputs(), is_half);
    }
  });
  const auto rewrite_weights = [&](Graph& graph, Node& node) {
    if (simplify_captures(graph, node) || node.is("DequantizeLinear") || fold_constants(graph, node, bytes_to_spare))
      return;
    apply_first(kWeightRewrites, graph, node);
  };
  if (dequantizes) infer_shapes(main, rewrite_weights, composites);
  if (has_fp16) infer_shapes(main, fp16_widener(), composites);
}

}  // namespace

void simplify(Graph& main, Optimization level, Target target) {
  const Composites composites = target == Target::kCpu ? Composites::kKeep : Composites::kExpand;
  if (level == Optimization::kNone) return infer_shapes(main, nullptr, composites);
  size_t bytes_to_spare = main.limits.folded_bytes;
  if (level >= Optimization::kExtended) rewrite_narrow_types(main, bytes_to_spare, composites);
  bool changed = true;
  const auto rewrite = [&](Graph& graph, Node& node) {
    changed |= (level >= Optimization::kExtended && move_before_widening(graph, node)) ||
               fold_constants(graph, node, bytes_to_spare) || inline_constant_if(graph, node) ||
               simplify_captures(graph, node) || apply_first(kBasicRewrites, graph, node) ||
               (level >= Optimization::kExtended && apply_first(kExtendedRewrites, graph, node));
  };
  for (int sweep = 0; changed && sweep < kMostSweeps; ++sweep) {
    changed = false;
    infer_shapes(main, rewrite, composites);
    for_each_graph(main, [&](Graph& graph) {
      changed |= merge_duplicates(graph);
      if (level >= Optimization::kExtended) changed |= merge_matmuls(graph);
    });
  }
  if (changed) infer_shapes(main, nullptr, composites);
}

void optimize(Graph& graph, Optimization level, Precision precision, Target target) {
  const bool for_cpu = target == Target::kCpu;
  simplify(graph, level, target);
  if (precision == Precision::kMixed) narrow_tables(graph);
  if (level == Optimization::kAll || !for_cpu) mark_exact_convolutions(graph);
  if (level < Optimization::kExtended) return;
  for_each_graph(graph, [&](Graph& each) {
    omit_unused_outputs(each);
    fuse_integer_gemms(each);
    fuse_lookups(each);
    fuse_attention(each);
    fuse_pointwise(each);
    if (!for_cpu) return;
    fuse_separable(each);
    fuse_gated(each);
  });
}

}  // namespace ferrule
