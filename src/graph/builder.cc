#include "graph/builder.h"

#include "core/convert.h"

namespace ferrule {

Edge* GraphBuilder::op(std::string_view op_type, std::vector<Edge*> inputs, Attributes attributes) const {
  return node({.op_type = std::string(op_type), .attributes = std::move(attributes)}, std::move(inputs), 1)[0];
}

std::vector<Edge*> GraphBuilder::node(Operation operation, std::vector<Edge*> inputs, size_t num_outputs) const {
  std::vector<Edge*> outputs(num_outputs);
  for (Edge*& output : outputs) output = graph_.add_edge();
  if (operation.name.empty()) operation.name = name_;
  graph_.add_node(std::move(operation), std::move(inputs), outputs, before_);
  return outputs;
}

Edge* GraphBuilder::constant(const Tensor& tensor) const { return graph_.add_constant(Constant::of(tensor)); }

Edge* GraphBuilder::scalar(DataType type, double value) const {
  return constant(converted(Tensor::scalar(value), type));
}

Edge* GraphBuilder::ints(const Shape& values) const {
  return constant(Tensor::of({static_cast<int64_t>(values.size())}, values));
}

Edge* GraphBuilder::cast(Edge* input, DataType type) const {
  return op("Cast", {input}, {{"to", static_cast<int64_t>(type)}});
}

Edge* GraphBuilder::reshape(Edge* input, const Shape& shape) const { return op("Reshape", {input, ints(shape)}); }

Edge* GraphBuilder::reshape_like(Edge* input, Edge* model) const {
  return op("Reshape", {input, op("Shape", {model})}, {{"allowzero", 1}});
}

}  // namespace ferrule
