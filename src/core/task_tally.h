// Counting and timing the tasks of Threads, for profiles.
#pragma once

#include <chrono>
#include <cstdint>

#include "core/function_ref.h"

namespace ferrule {

/// Running totals over the parallel loops that one thread has started.
struct TaskTally {
  static TaskTally& of_this_thread();

  int64_t tasks = 0;
  /// The time that SimulatedCores would have saved, had they been real.
  std::chrono::nanoseconds overlap{};
};

/// While it lives, this thread runs the tasks of its parallel loops alone, and tallies what a core for each of a loop's
/// threads would save. So a small machine can tell how well the work is cut for a large one.
class SimulatedCores {
 public:
  SimulatedCores();
  SimulatedCores(const SimulatedCores&) = delete;
  SimulatedCores& operator=(const SimulatedCores&) = delete;
  ~SimulatedCores();

  static bool are_in_use();
  /// As `Threads::for_each`. Each task counts as if the first of `width` cores to be free had run it.
  static void for_each(int64_t count, int width, FunctionRef<void(int64_t index, int worker)> task);

 private:
  bool were_in_use_;
};

}  // namespace ferrule
