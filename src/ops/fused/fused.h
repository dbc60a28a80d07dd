// Operators that stand for a group of standard ones, which they carry as the subgraph "body". They mean exactly what
// the body means. The name tells a backend what form the body has, so that it can run the whole as one kernel.
#pragma once

#include "ops/registry.h"

namespace ferrule {

inline constexpr std::string_view kFusedDomain = "ferrule";

/// Elementwise nodes. They may start with DequantizeLinear and end with QuantizeLinear: see `is_fixed_quantization`.
inline constexpr std::string_view kFusedPointwise = "Pointwise";
/// A Conv, ConvTranspose, MatMul, MatMulNBits or Gemm, and then elementwise nodes.
///
/// Or a ConvInteger or MatMulInteger, perhaps an Add of a constant, a Cast to float and a Mul, where the other operands
/// have one value or one for each channel. Then come elementwise nodes, or perhaps a Relu or Clip and a QuantizeLinear.
inline constexpr std::string_view kFusedGemm = "GemmEpilogue";
/// A depthwise Conv of images, with a 1×1 Conv before it, after it or both. Each has constant weights, reads only the
/// result of the one before, and is followed by elementwise nodes, which keep the shape unless they are the last.
inline constexpr std::string_view kFusedSeparable = "Separable";
/// A Mul of an image by a value for each of its channels, and then a 1×1 Conv with constant weights and elementwise
/// nodes: the end of a squeeze-and-excite block.
inline constexpr std::string_view kFusedGated = "Gated";
/// Elementwise nodes, DequantizeLinear and QuantizeLinear that make each byte from one other, and from scalars.
inline constexpr std::string_view kFusedLookup = "Lookup";
/// A MatMul, elementwise nodes, a Softmax on the last axis, perhaps IsNaN and Where to make NaN 0, and a MatMul.
/// Before them may come Gathers that repeat the heads of the keys and of the values.
inline constexpr std::string_view kFusedAttention = "Attention";

/// This one has no body. It passes its input on, and has what comes after it bound apart from what comes before.
inline constexpr std::string_view kStageBreak = "StageBreak";

inline bool is_fused(const Operation& operation, std::string_view op_type) {
  return operation.domain == kFusedDomain && operation.op_type == op_type;
}

/// Null unless the node is a fused one.
const Graph* fused_body(const Operation& operation);

/// The GEMM or convolution of a kFusedGemm, and otherwise the node itself.
const Node& without_epilogue(const Node& node);

/// The type of a node, or those of its parts, as in "Conv+Relu".
std::string operator_names(const Operation& operation);

/// Whether a node may be one of the elementwise nodes above: it makes each float from the elements that broadcast to
/// it.
bool is_pointwise(const Node& node);

/// Whether a node goes between floats and bytes with one scale and one zero point.
bool is_quantization(const Node& node);
/// The same, where both are constants.
bool is_fixed_quantization(const Node& node);

void add_fused_ops(Registry& registry);

}  // namespace ferrule
