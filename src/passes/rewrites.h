// The rewrites, by the moment at which they run. None may change what a graph computes, beyond rounding.
#pragma once

#include "graph/builder.h"
#include "ops/inference.h"
#include "passes/rule.h"

namespace ferrule {

/// Those that recognize a pattern of several nodes. They see a node once its outputs have been inferred, and the nodes
/// that they build are inferred, and rewritten, in their turn.
void add_activation_rules(Rules& rules);
void add_affine_rules(Rules& rules);
void add_einsum_rules(Rules& rules);
void add_flattened_softmax_rules(Rules& rules);
void add_normalization_rules(Rules& rules);
void add_padding_rules(Rules& rules);
void add_shared_head_rules(Rules& rules);
void add_spelled_out_softmax_rules(Rules& rules);
/// These must see a DequantizeLinear of weights before it is folded.
void add_block_quantized_gemm_rules(Rules& rules);
void add_quantized_gemm_rules(Rules& rules);

/// Those that bring one node to a canonical form, at the same moment. Each returns what is to replace its first output,
/// or null.
using Canonicalization = Edge* (*)(const GraphBuilder& build, const Node& node);

Edge* remove_no_op(const GraphBuilder& build, const Node& node);
Edge* decompose_batch_normalization(const GraphBuilder& build, const Node& node);
Edge* simplify_sizes(const GraphBuilder& build, const Node& node);
Edge* gather_attention_scales(const GraphBuilder& build, const Node& node);
Edge* decompose_qlinear_gemm(const GraphBuilder& build, const Node& node);
Edge* repeat_heads_last(const GraphBuilder& build, const Node& node);
Edge* decompose_block_quantized_gemm(const GraphBuilder& build, const Node& node);
Edge* resample_bytes_as_floats(const GraphBuilder& build, const Node& node);
Edge* put_narrow_weights_right(const GraphBuilder& build, const Node& node);

struct Rewrites {
  Rewrites(std::vector<Canonicalization> canonicalizations, std::initializer_list<void (*)(Rules&)> families);

  /// Replaces the node by the first that takes it, if only its first output is used. Says whether one did.
  bool apply_first(Graph& graph, Node& node, NearMisses& misses) const;

  std::vector<Canonicalization> canonicalizations;
  Rules rules;
};

/// For one sweep over a graph.
NodeHook fp16_widener();

/// These may replace any of a node's outputs, and say whether they changed anything.
/// Folding takes what it adds to the constants from `bytes_to_spare`.
bool fold_constants(Graph& graph, Node& node, size_t& bytes_to_spare);
bool move_before_widening(Graph& graph, Node& node);
bool inline_constant_if(Graph& graph, Node& node);
bool simplify_captures(Graph& graph, Node& node);

/// These work on a graph and its subgraphs.
void narrow_tables(Graph& main);
void mark_exact_convolutions(Graph& main);

/// Whether a Conv plainly counts: its input is a mask or integers, or its filters were designed and not learned.
bool sums_whole_numbers(const Node& conv);

/// Gathers some rows of `x`, along its second last axis, and computes no others as far up as the rows are independent.
/// `indices` is a vector that no node makes. `x` must have no other use.
Edge* gather_rows_early(Graph& graph, Edge* x, Edge* indices);

/// These work on a whole graph, but not on its subgraphs.
bool compute_only_selected_rows(Graph& graph);
bool convolve_before_enlarging(Graph& graph);
bool merge_duplicates(Graph& graph);
void omit_unused_outputs(Graph& graph);
bool merge_matmuls(Graph& graph);
void fuse_integer_gemms(Graph& graph);
void fuse_lookups(Graph& graph);
void fuse_attention(Graph& graph, NearMisses& misses);
void fuse_pointwise(Graph& graph);
void fuse_separable(Graph& graph, NearMisses& misses);
void fuse_gated(Graph& graph);

}  // namespace ferrule
