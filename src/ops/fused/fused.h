// Operators that stand for a group of standard ones, which they carry as the subgraph "body". They mean exactly what
// the body means. The name tells a backend what form the body has, so that it can run the whole as one kernel.
#pragma once

#include "ops/registry.h"

namespace ferrule {

inline constexpr std::string_view kFusedDomain = "ferrule";

/// Elementwise nodes.
inline constexpr std::string_view kFusedPointwise = "Pointwise";
/// A Conv, ConvTranspose, MatMul or Gemm, and then elementwise nodes.
inline constexpr std::string_view kFusedProduct = "Product";
/// A depthwise Conv of images, with a 1×1 Conv before it, after it or both. Each has constant weights, reads only the
/// result of the one before, and is followed by elementwise nodes, which keep the shape unless they are the last.
inline constexpr std::string_view kFusedSeparable = "Separable";
/// A Mul of an image by a value for each of its channels, and then a 1×1 Conv with constant weights and elementwise
/// nodes: the end of a squeeze-and-excite block.
inline constexpr std::string_view kFusedGated = "Gated";
/// A MatMul, elementwise nodes, a Softmax on the last axis, perhaps IsNaN and Where to make NaN 0, and a MatMul.
inline constexpr std::string_view kFusedAttention = "Attention";

/// Null unless the node is a fused one.
const Graph* fused_body(const Operation& operation);

/// The type of a node, or those of its parts, as in "Conv+Relu".
std::string operator_names(const Operation& operation);

/// Whether a node may be one of the elementwise nodes above: it makes each float from the elements that broadcast to
/// it.
bool is_pointwise(const Node& node);

void add_fused_ops(Registry& registry);

}  // namespace ferrule
