#pragma once

#include <cstdint>

namespace ferrule {

/// `std::clamp` takes references, and may assert, neither of which suits a GPU's kernel.
constexpr int64_t clamped(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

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

  constexpr bool has_window() const { return window != kNone || first_begin != kUnbounded; }
  constexpr int64_t end(int64_t query) const {
    return query == unmasked_query ? count : clamped(first_position + query + 1, 0, count);
  }
  constexpr int64_t begin(int64_t query) const {
    return clamped(window == kNone ? first_begin + query : end(query) - window, 0, end(query));
  }
};

/// What an attention's attributes say of the positions that a query sees.
struct AttentionWindow {
  constexpr bool depends_on_position() const {
    return is_causal || left_reach != VisibleKeys::kNone || right_reach != VisibleKeys::kNone;
  }

  /// Of one sequence. Counts and offsets of any size are safe.
  constexpr VisibleKeys visible_keys(int64_t queries, int64_t keys, int64_t key_count, int64_t query_offset) const {
    const auto moved_by = [&](int64_t reach) {
      constexpr int64_t kFar = INT64_MAX / 4;
      return clamped(clamped(query_offset, -kFar, kFar) + clamped(reach, -kFar, kFar), -queries, keys);
    };
    return {.count = clamped(key_count, 0, keys),
            .first_position = is_causal                           ? moved_by(0)
                              : right_reach != VisibleKeys::kNone ? moved_by(right_reach)
                                                                  : keys,
            .window = window,
            .unmasked_query = last_query_sees_all ? queries - 1 : VisibleKeys::kNone,
            .first_begin = left_reach != VisibleKeys::kNone ? moved_by(-left_reach) : VisibleKeys::kUnbounded};
  }

  bool is_causal = false;
  /// As in ONNX Runtime's MultiHeadAttention, where it shows if there are more new keys than queries.
  bool last_query_sees_all = false;
  int64_t window = VisibleKeys::kNone;  ///< The most keys that a causal query sees, counted back from its last.
  /// How far a query sees to either side of its own position, even where that lies beyond the keys.
  int64_t left_reach = VisibleKeys::kNone;
  int64_t right_reach = VisibleKeys::kNone;
};

}  // namespace ferrule
