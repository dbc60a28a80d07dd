#pragma once

#include "graph/graph.h"

namespace ferrule {

/// Writes nodes into a graph as expressions.
///
///     Edge* swish = build.op("Mul", {x, build.op("Sigmoid", {x})});
class GraphBuilder {
 public:
  /// Appends to the graph. The nodes are given `name`.
  explicit GraphBuilder(Graph& graph, std::string name = {}) : graph_(graph), name_(std::move(name)) {}
  /// Inserts before a node, under its name, so that errors still point at what the user wrote.
  GraphBuilder(Graph& graph, Node& before) : graph_(graph), before_(&before), name_(before.name) {}

  Graph& graph() const { return graph_; }

  /// A standard operator with one output.
  Edge* op(std::string_view op_type, std::vector<Edge*> inputs, Attributes attributes = {}) const;
  /// Any operator.
  std::vector<Edge*> node(Operation operation, std::vector<Edge*> inputs, size_t num_outputs) const;
  /// Copies the nodes of `other`, reading `inputs` in place of its inputs, and returns what stands for its outputs.
  std::vector<Edge*> copy_of(const Graph& other, std::span<Edge* const> inputs) const {
    return graph_.add_copy_of(other, inputs, before_);
  }

  Edge* constant(const Tensor& tensor) const;
  /// A constant of rank 0.
  Edge* scalar(DataType type, double value) const;
  /// A constant int64 vector.
  Edge* ints(const Shape& values) const;
  Edge* cast(Edge* input, DataType type) const;
  /// As in Reshape, a 0 keeps the input's size, and -1 takes what is left.
  Edge* reshape(Edge* input, const Shape& shape) const;
  Edge* reshape_like(Edge* input, Edge* model) const;

 private:
  Graph& graph_;
  Node* before_ = nullptr;
  std::string name_;
};

}  // namespace ferrule
