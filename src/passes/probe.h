#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/inference.h"

namespace ferrule {

/// A graph as it would be for some example inputs: the exact shape of each edge, and the value of each that follows
/// from shapes and from the inputs that are given whole. No layer is run. It sees through shape arithmetic and the
/// building of masks, which symbolic sizes do not.
class Probe {
 public:
  struct Input {
    ValueInfo info;
    Tensor value{};  ///< It may be left undefined.
  };

  /// Absent if the graph refuses such inputs. The graph must have been through `infer_shapes`.
  static std::optional<Probe> of(const Graph& graph, std::span<const Input> inputs, Composites composites);

  /// Null if the edge is, or if its shape is not known.
  const Shape* shape(const Edge* edge) const;
  /// Null if the edge is, or if its value is not known.
  const Constant* value(const Edge* edge) const;

 private:
  struct Known {
    std::optional<Shape> shape;
    ConstantPtr value;
  };

  std::vector<Known> edges_;
};

}  // namespace ferrule
