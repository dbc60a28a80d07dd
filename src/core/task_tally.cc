#include "core/task_tally.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace ferrule {
namespace {

thread_local TaskTally this_threads_tally;
thread_local bool simulates_cores = false;

}  // namespace

TaskTally& TaskTally::of_this_thread() { return this_threads_tally; }

SimulatedCores::SimulatedCores() : were_in_use_(std::exchange(simulates_cores, true)) {}
SimulatedCores::~SimulatedCores() { simulates_cores = were_in_use_; }

bool SimulatedCores::are_in_use() { return simulates_cores; }

void SimulatedCores::for_each(int64_t count, int width, FunctionRef<void(int64_t, int)> task) {
  const auto now = [] { return std::chrono::steady_clock::now() - this_threads_tally.overlap; };
  std::vector<std::chrono::nanoseconds> busy(width);
  const auto start = now();
  auto last = start;
  for (int64_t index = 0; index < count; ++index) {
    task(index, static_cast<int>(index * width / count));
    const auto before = std::exchange(last, now());
    *std::ranges::min_element(busy) += last - before;
  }
  this_threads_tally.overlap += last - start - std::ranges::max(busy);
}

}  // namespace ferrule
