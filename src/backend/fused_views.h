// The parts of fused nodes, by name. ops/fused/fused.h says what form each body has, and only this file relies on it.
#pragma once

#include <span>

#include "backend/node_group.h"

namespace ferrule {

/// The nodes point into the group that a view was made of.
using NodeSpan = std::span<const Node* const>;

/// A GEMM or a convolution, with the elementwise nodes after it if it is fused.
struct GemmView {
  explicit GemmView(const NodeGroup& group) : GemmView(NodeSpan(group.nodes())) {}
  explicit GemmView(NodeSpan nodes) : gemm(*nodes.front()), epilogue(nodes.subspan(1)) {}

  const Node& gemm;
  NodeSpan epilogue;
};

/// A ConvInteger or MatMulInteger. Unless it is fused, it has no other part.
struct IntegerGemmView {
  explicit IntegerGemmView(const NodeGroup& group);

  const Node& gemm;
  const Edge* bias = nullptr;  ///< Of integers.
  const Edge* scales = nullptr;
  const Edge* scaled_sums = nullptr;
  NodeSpan epilogue;            ///< What follows the scaling.
  const Node* clamp = nullptr;  ///< A Relu or Clip in that, if it ends in `quantize`.
  const Node* quantize = nullptr;
};

struct SeparableView {
  explicit SeparableView(const NodeGroup& group);

  std::vector<GemmView> convolutions;
  bool has_expansion;  ///< Whether a 1×1 convolution comes before the depthwise one.
};

/// The two inputs of the fused node are the image and its gate, in either order.
struct GatedView {
  explicit GatedView(const NodeGroup& group) : projection(NodeSpan(group.nodes()).subspan(1)) {}

  GemmView projection;
};

/// Attention that was fused from its parts.
struct AttentionView {
  struct Operand {
    int position;         ///< Among the inputs of the fused node.
    int64_t sharers = 1;  ///< Neighbouring heads that read the same matrix.
  };

  explicit AttentionView(const NodeGroup& group);

  int queries;
  Operand keys;  ///< They are transposed.
  Operand values;
  const Edge* products;  ///< Of the queries and the keys.
  NodeSpan score_steps;  ///< The elementwise nodes from those to the softmax.
  bool zeroes_nan;       ///< Whether weights that are NaN become 0.
};

}  // namespace ferrule
