#pragma once

#include <cstddef>

namespace ferrule {

/// Bounds on what a model may ask for, far above what real ones do. Lower them for models that are not trusted.
struct Limits {
  /// Levels of subgraphs and of function calls. Each takes a few kilobytes of the calling thread's stack.
  size_t nesting = 100;
  /// The nodes that calls of the model's own functions expand to.
  size_t inlined_nodes = size_t{1} << 21;
  /// The axes of a tensor.
  size_t rank = 64;
  /// One tensor, or one temporary of a kernel. An axis of size 0 counts as 1.
  size_t tensor_bytes = size_t{256} << 30;
  /// What constant folding may add to the weights, in all. The nodes that would add more run with the others.
  size_t folded_bytes = size_t{4} << 30;
};

}  // namespace ferrule
