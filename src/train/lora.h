// Low-rank adapters: a GEMM with constant weights gains `scale * x @ down.T @ up.T`.
#pragma once

#include "graph/builder.h"

namespace ferrule::train {

/// A MatMul, Gemm or MatMulNBits whose weights are a constant matrix, which may be cast, transposed or dequantized
/// first.
struct LinearLayer {
  static std::optional<LinearLayer> of(const Node& node);

  int64_t inputs;
  int64_t outputs;
  const Edge* weights;  ///< As they are stored.
};

/// Adds the adapter's branch to the result of a layer. `down` is [rank, inputs], and `up` is [outputs, rank].
void add_adapter(Graph& graph, Node& layer, Edge* down, Edge* up, double scale);
/// Adds it to the layer's weights instead. Returns false if those are quantized, which would round most of it away, if
/// they are computed, or if other nodes read them too.
bool merge_adapter(Graph& graph, Node& layer, const Tensor& down, const Tensor& up, double scale);

}  // namespace ferrule::train
