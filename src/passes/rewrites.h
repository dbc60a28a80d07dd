// The rewrites, each in a file of its own. None may change what a graph computes, beyond rounding.
#pragma once

#include "graph/builder.h"

namespace ferrule {

/// Looks at a node whose outputs have been inferred. Returns what is to replace its first output, or null.
/// Nodes that it builds are inferred, and rewritten, in their turn.
using Rewrite = Edge* (*)(const GraphBuilder& build, const Node& node);

Edge* remove_no_op(const GraphBuilder& build, const Node& node);
Edge* simplify_flattened_softmax(const GraphBuilder& build, const Node& node);
Edge* spell_out_batch_normalization(const GraphBuilder& build, const Node& node);
Edge* absorb_affine(const GraphBuilder& build, const Node& node);
Edge* absorb_padding(const GraphBuilder& build, const Node& node);

Edge* recognize_activation(const GraphBuilder& build, const Node& node);
Edge* recognize_normalization(const GraphBuilder& build, const Node& node);
Edge* gather_attention_scales(const GraphBuilder& build, const Node& node);
Edge* widen_halves(const GraphBuilder& build, const Node& node);
Edge* widen_quantized(const GraphBuilder& build, const Node& node);

/// These may replace any of a node's outputs, and say whether they changed anything.
bool fold_constants(Graph& graph, Node& node);
bool inline_constant_if(Graph& graph, Node& node);
bool simplify_captures(Graph& graph, Node& node);

/// This works on a graph and its subgraphs.
void narrow_tables(Graph& main);

/// These work on a whole graph, but not on its subgraphs.
bool merge_duplicates(Graph& graph);
void omit_unused_outputs(Graph& graph);
bool merge_products(Graph& graph);
void fuse_attention(Graph& graph);
void fuse_pointwise(Graph& graph);
void fuse_separable(Graph& graph);
void fuse_gated(Graph& graph);

}  // namespace ferrule
