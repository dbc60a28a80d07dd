#include "train/lora.h"

#include "core/data_type.h"
#include "ops/contrib/block_quantized.h"
#include "train/dispatch.h"

namespace ferrule::train {

std::optional<LinearLayer> LinearLayer::of(const Node& node) {
  if (!is_block_quantized_gemm(node) && !node.is("MatMul") && !node.is("Gemm")) return std::nullopt;
  const Edge* stored = node.input(1);
  const auto prepares_weights = [](const Node* maker) {
    return maker &&
           (maker->is("Cast") || maker->is("DequantizeLinear") || maker->is("Identity") || maker->is("Transpose"));
  };
  while (prepares_weights(stored->producer())) stored = stored->producer()->input(0);
  if (!stored->constant() || !is_float(node.input(0)->info.type)) return std::nullopt;
  if (is_block_quantized_gemm(node)) {
    const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(node.attributes);
    return LinearLayer{matrix.depth, matrix.cols, stored};
  }
  const Shape shape = node.input(1)->info.static_shape().value_or(Shape());
  if (shape.size() != 2) return std::nullopt;
  const bool is_transposed = node.attributes.as<GemmAttributes>().transposes_b;
  return LinearLayer{shape[is_transposed ? 1 : 0], shape[is_transposed ? 0 : 1], stored};
}

void add_adapter(Graph& graph, Node& layer, Edge* down, Edge* up, double scale) {
  const GraphBuilder build(graph, layer);
  const DataType type = layer.input(0)->info.type;
  const auto times = [&](Edge* x, Edge* weights) {
    return build.op("MatMul", {x, build.op("Transpose", {build.cast(weights, type)})});
  };
  Edge* const rows =
      layer.attributes.as<GemmAttributes>().transposes_a ? build.op("Transpose", {layer.input(0)}) : layer.input(0);
  Edge* const change = times(build.op("Mul", {times(rows, down), build.scalar(type, scale)}), up);
  Edge* const plain = build.node({layer.op_type, layer.attributes, layer.domain}, layer.inputs(), 1)[0];
  Edge* const sum = build.op("Add", {plain, change});
  sum->name = layer.output()->name;
  sum->info = layer.output()->info;  // The next layer may get an adapter too.
  graph.replace_uses(layer.output(), sum);
}

bool merge_adapter(Graph& graph, Node& layer, const Tensor& down, const Tensor& up, double scale) {
  const Edge* const weights = layer.input(1);
  const auto gemm = layer.attributes.as<GemmAttributes>();
  if (is_block_quantized_gemm(layer) || !weights->constant() || !weights->sole_consumer() || gemm.alpha == 0)
    return false;
  const NoGrad no_grad;
  const Tensor change = matmul(up, down) * (scale / gemm.alpha);
  const Tensor old = weights->constant()->load();
  const Tensor merged = cast(old + (gemm.transposes_b ? change : transpose(change)), old.type());
  graph.set_input(layer, 1, graph.add_constant(Constant::of(merged.contiguous()), weights->name));
  return true;
}

}  // namespace ferrule::train
