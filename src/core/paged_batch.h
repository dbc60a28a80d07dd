// What attention is told of a paged KV cache, and of the sequences that share a step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ferrule/data_type.h"

namespace ferrule {

/// The tokens in a page of the KV cache.
inline constexpr int64_t kPageTokens = 64;

/// What a model's own mask means for the new tokens of one sequence.
struct PagedMask {
  /// For each query, the first key that it sees.
  std::span<const int64_t> first_keys;
  /// Of [heads, queries, keys]. It is null if there is nothing to add to the scores of the keys that are seen.
  const float* addends = nullptr;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
};

struct PagedSequence {
  int64_t past = 0;   ///< The tokens that are in the cache already.
  int64_t count = 0;  ///< The new ones.
  /// The block table. A page that no query sees may be null.
  std::span<std::byte* const> pages;
  std::span<const PagedMask> masks;
};

using PagedBatch = std::span<const PagedSequence>;

struct PagedAttentionAttributes {
  static constexpr int64_t kNone = -1;

  DataType cache_type = DataType::kFloat32;  ///< Or float16, or int8.
  int64_t page_offset = 0;                   ///< Of this layer's part of each page, in bytes.
  int64_t mask = kNone;                      ///< Which of a sequence's masks is this layer's.
  int64_t window = kNone;                    ///< The most keys that a query sees.
  float scale = 1;
  float softcap = 0;
};

}  // namespace ferrule
