// Finds the attention of a decoder that joins past keys and values with the new ones, in any of its forms.
#pragma once

#include <optional>

#include "ops/fused/paged_attention.h"

namespace ferrule {

struct CachedAttention {
  /// Absent unless the node is the attention node, or the first of a spelled-out attention, and reads two of `pasts`.
  /// Those are inputs of [batch, KV heads, tokens, head size]. It may add nodes, which nothing reads yet.
  static std::optional<CachedAttention> at(Graph& graph, Node& node, std::span<Edge* const> pasts);

  Node* last = nullptr;           ///< It makes the result.
  PagedAttentionInputs inputs{};  ///< With the new keys and values alone, and without the batch.
  PagedAttentionAttributes attributes{};
  std::array<Edge*, 2> pasts{};  ///< Of the keys and of the values.
  Edge* addend = nullptr;        ///< All that is added to the scores: a mask, a bias, or both.
  // What the attention node says of positions.
  bool is_causal = false;
  Edge* key_counts = nullptr;
  Edge* query_offsets = nullptr;
};

}  // namespace ferrule
