#include "passes/optimize.h"

#include <algorithm>

#include "core/function_ref.h"
#include "ops/inference.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

const Rewrites& basic_rewrites() {
  static const auto& kAll = *new Rewrites({remove_no_op, simplify_sizes, decompose_batch_normalization},
                                          {add_flattened_softmax_rules, add_affine_rules, add_padding_rules});
  return kAll;
}

const Rewrites& extended_rewrites() {
  static const auto& kAll =
      *new Rewrites({gather_attention_scales, repeat_heads_last, decompose_qlinear_gemm, decompose_block_quantized_gemm,
                     resample_bytes_as_floats, put_narrow_weights_right},
                    {add_activation_rules, add_normalization_rules, add_einsum_rules, add_shared_head_rules,
                     add_spelled_out_softmax_rules});
  return kAll;
}

const Rewrites& weight_rewrites() {
  static const auto& kAll = *new Rewrites({}, {add_quantized_gemm_rules, add_block_quantized_gemm_rules});
  return kAll;
}

// A sweep leaves work for the next only where dead nodes hid a pattern, or a subgraph has learnt of a constant.
constexpr int kMostSweeps = 8;

// What is done for narrow types comes first, in sweeps that other models are spared.
void rewrite_narrow_types(Graph& main, size_t& bytes_to_spare, Composites composites, NearMisses& misses) {
  bool dequantizes = false;
  bool has_fp16 = false;
  for_each_graph(main, [&](const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      dequantizes |= node.op_type == "DequantizeLinear";
      has_fp16 |= std::ranges::any_of(node.inputs(), is_of_16_bit_floats);
    }
  });
  const auto rewrite_weights = [&](Graph& graph, Node& node) {
    if (simplify_captures(graph, node) || node.is("DequantizeLinear") || fold_constants(graph, node, bytes_to_spare))
      return;
    weight_rewrites().apply_first(graph, node, misses);
  };
  if (dequantizes) infer_shapes(main, rewrite_weights, composites);
  if (has_fp16) infer_shapes(main, fp16_widener(), composites);
}

Composites composites_for(Target target) {
  switch (target) {
    case Target::kCpu: return Composites::kKeep;
    case Target::kAccelerator: return Composites::kKeepAttention;
    case Target::kStored: return Composites::kKeepSource;
    case Target::kPortable: break;
  }
  return Composites::kExpand;
}

void sweep_until_simple(Graph& main, Optimization level, Target target, NearMisses& misses) {
  const Composites composites = composites_for(target);
  if (level == Optimization::kNone) return infer_shapes(main, nullptr, composites);
  size_t bytes_to_spare = main.limits.folded_bytes;
  if (level >= Optimization::kExtended) rewrite_narrow_types(main, bytes_to_spare, composites, misses);
  const size_t earlier_misses = misses.sentences.size();
  bool changed = true;
  const auto rewrite = [&](Graph& graph, Node& node) {
    changed |= (level >= Optimization::kExtended && move_before_widening(graph, node)) ||
               fold_constants(graph, node, bytes_to_spare) || inline_constant_if(graph, node) ||
               simplify_captures(graph, node) || basic_rewrites().apply_first(graph, node, misses) ||
               (level >= Optimization::kExtended && extended_rewrites().apply_first(graph, node, misses));
  };
  for (int sweep = 0; changed && sweep < kMostSweeps; ++sweep) {
    changed = false;
    misses.sentences.resize(earlier_misses);  // Only what the last sweep leaves is a miss.
    infer_shapes(main, rewrite, composites);
    for_each_graph(main, [&](Graph& graph) {
      changed |= merge_duplicates(graph);
      if (level < Optimization::kExtended) return;
      // Each adds nodes that have no shapes until the next sweep, so the other must not see them.
      changed |= compute_only_selected_rows(graph) || merge_matmuls(graph);
    });
    // Until nothing changes, a normalization may yet move into the convolution.
    if (!changed && level >= Optimization::kExtended)
      for_each_graph(main, [&](Graph& graph) { changed |= convolve_before_enlarging(graph); });
  }
  if (changed) infer_shapes(main, nullptr, composites);
}

}  // namespace

void simplify(Graph& main, Optimization level, Target target) {
  NearMisses unwanted;
  sweep_until_simple(main, level, target, unwanted);
}

void optimize(Graph& graph, Optimization level, Precision precision, Target target, const Logger& logger,
              const std::optional<PaddedInputs>& padded) {
  NearMisses misses(logger.threshold == Severity::kVerbose);
  const bool for_cpu = target == Target::kCpu;
  sweep_until_simple(graph, level, target, misses);
  const bool may_skip_padding = padded && (padded->zeroes_outputs || (for_cpu && level >= Optimization::kExtended));
  if (may_skip_padding && skip_padding(graph, *padded, composites_for(target), logger))
    infer_shapes(graph, nullptr, composites_for(target));
  if (precision == Precision::kMixed) narrow_tables(graph);
  if (level == Optimization::kAll || !for_cpu) mark_exact_convolutions(graph);
  const auto fuse_all = [&](Graph& each) {
    omit_unused_outputs(each);
    fuse_integer_gemms(each);
    fuse_lookups(each);
    fuse_attention(each, misses);
    fuse_pointwise(each);
    if (!for_cpu) return;
    fuse_separable(each, misses);
    fuse_gated(each);
  };
  if (level >= Optimization::kExtended) for_each_graph(graph, fuse_all);
  for (const std::string& sentence : misses.sentences) logger.log(Severity::kVerbose, sentence);
}

}  // namespace ferrule
