// Follows an axis, such as the batch or the tokens, from a node's result back to its inputs.
#pragma once

#include "passes/probe.h"

namespace ferrule {

/// An axis by its place in row-major order, which a Reshape keeps: element `i` has the index `i / stride % size` on it.
/// So it can still be followed where it is merged with its neighbours.
struct FlatAxis {
  int64_t stride = 1;
  int64_t size = 1;

  /// All axes of size 1 are the same one.
  static FlatAxis of(int64_t stride, int64_t size) { return {size == 1 ? 1 : stride, size}; }
  static FlatAxis of(const Shape& shape, size_t axis);

  friend bool operator==(const FlatAxis&, const FlatAxis&) = default;
};

/// What the part of a result that has one index on an axis reads of an input.
struct AxisSource {
  enum class Kind : uint8_t {
    kUnknown,  ///< It may read anything.
    kShared,   ///< The input has no such axis, and each part reads it in the same way.
    kOwnPart,  ///< Only the part that has the same index on `axis`.
  };

  Kind kind = Kind::kUnknown;
  FlatAxis axis{};
};

AxisSource trace_axis(const Probe& probe, const Node& node, const Edge* output, FlatAxis axis, size_t input);

}  // namespace ferrule
