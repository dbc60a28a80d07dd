#pragma once

#include <algorithm>
#include <cstdint>

namespace ferrule {

/// The keys that each query of one sequence attends to, by position. Both ends grow with the query, or stay.
struct VisibleKeys {
  static constexpr int64_t kNone = -1;
  static constexpr int64_t kUnbounded = INT64_MIN;

  int64_t count = 0;  ///< The keys from here on are padding.
  /// Query `i` sees no key after `first_position + i`. Attention is not causal if that is `count` or more.
  int64_t first_position = count;
  int64_t window = kNone;          ///< The most keys that a query sees.
  int64_t unmasked_query = kNone;  ///< The last query, if causality does not apply to it.
  /// In place of `window`: query `i` sees no key before `first_begin + i`.
  int64_t first_begin = kUnbounded;

  bool has_window() const { return window != kNone || first_begin != kUnbounded; }
  int64_t end(int64_t query) const {
    return query == unmasked_query ? count : std::clamp<int64_t>(first_position + query + 1, 0, count);
  }
  int64_t begin(int64_t query) const {
    return std::clamp<int64_t>(window == kNone ? first_begin + query : end(query) - window, 0, end(query));
  }
};

}  // namespace ferrule
