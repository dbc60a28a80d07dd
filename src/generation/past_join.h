#pragma once

#include <optional>

#include "graph/graph.h"

namespace ferrule {

/// Where a decoder appends new keys or values to past ones, as [batch, KV heads, tokens, head size]. That is a Concat,
/// or the Pad, TensorScatter and Slice that GroupQueryAttention becomes.
struct PastJoin {
  /// Absent unless `last` ends such a join, and the number and the size of the heads are known.
  static std::optional<PastJoin> ending_in(const Node* last);

  Edge* past;
  Edge* update;
  Edge* present;    ///< The result of the Concat or the TensorScatter.
  const Node* pad;  ///< Null for a Concat.
};

Edge* before_casts(Edge* edge);

}  // namespace ferrule
