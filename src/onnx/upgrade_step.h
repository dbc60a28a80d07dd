#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"
#include "onnx/wire.h"

namespace ferrule::onnx {

/// A node on its way up. A step either changes it in place, or sets `results` to replace it.
struct Upgrade {
  Node& node;
  int64_t opset;
  GraphBuilder build;
  std::optional<std::vector<Edge*>> results{};

  Attributes& attributes() const { return node.attributes; }
  Edge* input(size_t index) const {
    require(node.input(index) != nullptr, "input {} is missing", index);
    return node.input(index);
  }
  void set_input(size_t index, Edge* edge) const { build.graph().set_input(node, index, edge); }
  void set_inputs(std::vector<Edge*> edges) const { build.graph().set_inputs(node, std::move(edges)); }
  void set_default(Attribute attribute) const {
    if (!attributes().has(attribute.name)) attributes().set(std::move(attribute));
  }
  /// A constant of the type of the first input.
  Edge* like_input(const Tensor& value) const { return build.op("CastLike", {build.constant(value), input(0)}); }
  Edge* like_input(float value) const { return like_input(Tensor::scalar(value)); }

  /// These remove the attribute that they return.
  int64_t take_integer(std::string_view name, int64_t fallback) const {
    return taken(name, attributes().integer(name, fallback));
  }
  float take_real(std::string_view name, float fallback) const {
    return taken(name, attributes().real(name, fallback));
  }
  /// Moves a list of integers to an input, unless it is absent.
  void move_to_input(std::string_view name, size_t index) const {
    if (attributes().has(name)) set_input(index, build.ints(taken(name, Shape(attributes().integers(name)))));
  }
  template <class T>
  T taken(std::string_view name, T value) const {
    attributes().erase(name);
    return value;
  }
};

}  // namespace ferrule::onnx
