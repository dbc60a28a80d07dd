#pragma once

#include <cstdint>

namespace ferrule {

/// The choice of one token, on the device that has its logits. GenerationOptions explains the settings.
struct TokenDraw {
  /// It is written if the highest logit is not finite. The logits are then left as they were.
  static constexpr int64_t kNoToken = -1;

  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  float random = 0;  ///< From 0 to 1.
  int64_t top_k = INT64_MAX;
  float* logits = nullptr;  ///< They are overwritten.
  int64_t* token = nullptr;
};

}  // namespace ferrule
