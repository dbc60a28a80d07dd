#pragma once

#include "cuda/lowering.h"

namespace ferrule::cuda {

/// One attention, with the shapes of a plan.
struct AttentionOperands {
  View queries;  ///< [batch, heads, queries, depth]
  View keys;     ///< [batch or 1, a divisor of the heads, keys, depth], and the values alike.
  View values;
  /// A score is scaled, capped, perhaps replaced, and then has the addends added, which broadcast to the scores.
  float scale = 1;
  float softcap = 0;
  View condition{};
  bool hiding = false;  ///< The value of the condition that puts the filler in a score's place.
  float filler = 0;
  std::vector<View> addends{};
  AttentionWindow window{};
  View key_counts{};
  View query_offsets{};
  std::optional<int64_t> known_query_offset = 0;
  View sinks{};
  AttentionResult::UndefinedRows undefined_rows = AttentionResult::UndefinedRows::kZeroIfMasked;
};

/// Returns the result, as [batch, heads, queries, value depth]. It is absent if the heads are too large for a block.
std::optional<View> emit_attention(Binder& binder, TensorCores tensor_cores, AttentionOperands operands);

}  // namespace ferrule::cuda
