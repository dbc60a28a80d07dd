// What attention is told of a paged KV cache, and of the sequences that share a step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/paged_table.h"
#include "ferrule/value.h"

namespace ferrule {

/// What a model's own mask means for the new tokens of one sequence.
struct PagedMask {
  /// For each query, the first key that it sees.
  std::span<const int64_t> first_keys{};
  /// Of [heads, queries, keys]. It is empty if there is nothing to add to the scores of the keys that are seen.
  std::span<const float> addends{};
  int64_t head_stride = 0;
  int64_t query_stride = 0;
};

/// Where one attention layer keeps the keys and values of one sequence.
struct PagedLayer {
  /// The block table. A page that no query sees may be null.
  std::span<std::byte* const> pages;
  int64_t offset = 0;               ///< Of this layer's part of each page, in bytes.
  const PagedMask* mask = nullptr;  ///< Null if the layer has none.
};

struct PagedSequence {
  int64_t past = 0;   ///< The tokens that are in the cache already.
  int64_t count = 0;  ///< The new ones.
  std::span<const PagedLayer> layers;
  /// What ForEachSequence nodes read of this sequence, and the recurrent state that they leave.
  std::span<const Value> values;
  std::span<Tensor> next_state;
};

using PagedBatch = std::span<const PagedSequence>;

/// Its bytes are an input of a step.
struct PagedStep {
  PagedBatch batch;
  PagedTable table;  ///< The same, if the pages are on another device.
};

/// The first key that a query sees, by the layer's mask and by a `window`, which is negative if there is none.
inline int64_t first_seen_key(const PagedSequence& sequence, int64_t layer, int64_t window, int64_t query) {
  const PagedMask* const mask = sequence.layers[layer].mask;
  const int64_t by_mask = mask ? mask->first_keys[query] : 0;
  return window < 0 ? by_mask : std::max(by_mask, sequence.past + query + 1 - window);
}

struct PagedAttentionAttributes {
  static constexpr int64_t kNone = -1;

  DataType cache_type = DataType::kFloat32;  ///< Or float16, or int8.
  int64_t layer = 0;                         ///< Which of a sequence's layers it is.
  int64_t window = kNone;                    ///< The most keys that a query sees.
  float scale = 1;
  float softcap = 0;
};

}  // namespace ferrule
