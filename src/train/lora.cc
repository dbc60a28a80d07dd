#include "train/lora.h"

#include "core/data_type.h"
#include "ops/contrib/block_quantized.h"
#include "train/dispatch.h"

namespace ferrule::train {

std::optional<LinearLayer> LinearLayer::of(const Node& node) {
  const Edge* const weights = node.input(1);
  if (!weights || !weights->constant() || !is_float(node.input(0)->info.type)) return std::nullopt;
  if (is_block_quantized_gemm(node)) {
    const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(node.attributes);
    return LinearLayer{matrix.depth, matrix.cols};
  }
  const Shape& shape = weights->constant()->shape();
  if (!(node.is("MatMul") || node.is("Gemm")) || shape.size() != 2) return std::nullopt;
  const auto gemm = node.attributes.as<GemmAttributes>();
  if (gemm.transposes_a || gemm.alpha != 1) return std::nullopt;
  return LinearLayer{shape[gemm.transposes_b ? 1 : 0], shape[gemm.transposes_b ? 0 : 1]};
}

void add_adapter(Graph& graph, Node& layer, Edge* down, Edge* up, double scale) {
  const GraphBuilder build(graph, layer);
  const DataType type = layer.input(0)->info.type;
  const auto times = [&](Edge* x, Edge* weights) {
    return build.op("MatMul", {x, build.op("Transpose", {build.cast(weights, type)})});
  };
  Edge* const change = times(build.op("Mul", {times(layer.input(0), down), build.scalar(type, scale)}), up);
  Edge* const plain = build.node({layer.op_type, layer.attributes, layer.domain}, layer.inputs(), 1)[0];
  Edge* const sum = build.op("Add", {plain, change});
  sum->name = layer.output()->name;
  graph.replace_uses(layer.output(), sum);
}

bool merge_adapter(Graph& graph, Node& layer, const Tensor& down, const Tensor& up, double scale) {
  const Edge* const weights = layer.input(1);
  if (is_block_quantized_gemm(layer) || !weights->sole_consumer()) return false;
  const NoGrad no_grad;
  const Tensor change = matmul(up, down) * scale;
  const Tensor old = weights->constant()->load();
  const bool is_transposed = !layer.attributes.as<GemmAttributes>().transposes_b;
  const Tensor merged = cast(old + (is_transposed ? transpose(change) : change), old.type());
  graph.set_input(layer, 1, graph.add_constant(Constant::of(merged.contiguous()), weights->name));
  return true;
}

}  // namespace ferrule::train
