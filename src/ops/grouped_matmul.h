#pragma once

#include "core/check.h"

namespace ferrule {

enum GroupedMatMulInput : uint8_t { kGroupRows, kGroupWeights, kGroupIndices, kGroupBias };

inline int64_t checked_group(int64_t index, int64_t groups) {
  check(index >= 0 && index < groups, "group {} is chosen, but there are {}", index, groups);
  return index;
}

}  // namespace ferrule
