#include "cpu/quantized/integer_schedule.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

namespace ferrule::cpu {
namespace {

constexpr int kLargestSum = INT16_MAX / UINT8_MAX;
// How many groups a new one is tried with.
constexpr int64_t kMostWaiting = 6;

// For each pair of weights, the sum of the positive ones and that of the negative ones, negated.
void find_reach(const int8_t* __restrict weights, int64_t pairs, int16_t* __restrict reach) {
  for (int64_t i = 0; i < pairs; ++i) {
    const int16_t a = weights[2 * i];
    const int16_t b = weights[2 * i + 1];
    reach[i] = static_cast<int16_t>(std::max<int16_t>(a, 0) + std::max<int16_t>(b, 0));
    reach[pairs + i] = static_cast<int16_t>(reach[i] - a - b);
  }
}

bool fit_together(const int16_t* a, const int16_t* b, int64_t count) {
  int16_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, static_cast<int16_t>(a[i] + b[i]));
  return largest <= kLargestSum;
}

}  // namespace

void write_schedule(const int8_t* panel, int64_t depth, int64_t cols, int32_t* schedule) {
  const std::span<int32_t> starts(schedule + kScheduleHead, depth / kIntegerDepthUnit);
  const int64_t size = kIntegerDepthUnit * cols;
  // The reach of the waiting groups, of the new one, and of nothing.
  std::vector<int16_t> reaches((kMostWaiting + 2) * size);
  int16_t* const own = &reaches[kMostWaiting * size];
  std::array<int32_t, kMostWaiting> waiting{};
  waiting.fill(-1);
  std::vector<int32_t> small;
  auto coupled = starts.begin();
  auto large = starts.end();
  for (int32_t k = 0; k < std::ssize(starts) * kIntegerDepthUnit; k += kIntegerDepthUnit, panel += size) {
    find_reach(panel, size / 2, own);
    if (!fit_together(own, own + size, size)) {
      *--large = k;
      continue;
    }
    int64_t slot = 0;
    while (slot < kMostWaiting && (waiting[slot] < 0 || !fit_together(own, &reaches[slot * size], size))) ++slot;
    if (slot < kMostWaiting) {
      *coupled++ = std::exchange(waiting[slot], -1);
      *coupled++ = k;
      continue;
    }
    slot = std::ranges::min_element(waiting) - waiting.begin();
    if (waiting[slot] >= 0) small.push_back(waiting[slot]);
    waiting[slot] = k;
    std::copy_n(own, size, &reaches[slot * size]);
  }
  std::ranges::copy_if(waiting, std::back_inserter(small), [](int32_t k) { return k >= 0; });
  std::ranges::copy(small, coupled);
  schedule[0] = static_cast<int32_t>(coupled - starts.begin());
  schedule[1] = static_cast<int32_t>(small.size());
}

}  // namespace ferrule::cpu
