#include "ops/integer_sums.h"

#include <algorithm>

namespace ferrule {

bool can_add_to_integer_sums(const Edge& bias, int64_t depth) {
  if (!bias.constant() || bias.info.type != DataType::kInt32) return false;
  const Tensor values = bias.constant()->load();
  const int64_t room = INT32_MAX - largest_integer_sum(depth);
  return std::ranges::all_of(values.values<int32_t>(), [&](int64_t value) { return std::abs(value) <= room; });
}

}  // namespace ferrule
