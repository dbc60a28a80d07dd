// Running a plan. Sessions and eager operations both come here, and differ only in what they lend it.
#pragma once

#include "plan/plan.h"
#include "plan/profiler.h"

namespace ferrule {

/// What devices keep of stretches of a plan's steps, to repeat them. It holds one context's addresses.
struct Recordings {
  std::vector<std::shared_ptr<void>> by_stretch;
  std::vector<Repetition::Exchange> exchanges;  ///< Of the stretch that is running.
};

struct RunResources {
  /// An environment for each of the steps of a wave that run at the same time. The first has the run's threads.
  FunctionRef<Environment&(int worker)> environment_of;
  /// Memory that lasts until the device has done the plan's work.
  FunctionRef<std::byte*(Device device, size_t bytes)> arena_of;
  FunctionRef<Queue&(Device device)> queue_of;
  int most_steps_at_once = 1;
  Recordings* recordings = nullptr;
  const Logger* logger = nullptr;  ///< It comes with the recordings.
  Profiler* profiler = nullptr;
  int64_t run_number = 0;
};

/// `buffers` is a copy of the plan's, with the addresses of the inputs and the outputs filled in.
void execute(const Plan& plan, std::span<std::byte*> buffers, const RunResources& resources);

}  // namespace ferrule
