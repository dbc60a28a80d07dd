#include "core/task_tally.h"

#include <gtest/gtest.h>

#include <thread>

#include "core/threads.h"

namespace ferrule {
namespace {

using namespace std::chrono_literals;

TEST(SimulatedCores, RunEachTaskOnTheCallerAndTallyTheTimeSaved) {
  const TaskTally before = TaskTally::of_this_thread();
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<int> workers;
  {
    const SimulatedCores simulation;
    Threads(3).for_each(6, [&](int64_t /*index*/, int worker) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      workers.push_back(worker);
      TaskTally::of_this_thread().overlap -= 1h;  // To the simulation, the task has taken that long.
    });
  }
  EXPECT_FALSE(SimulatedCores::are_in_use());
  EXPECT_EQ(workers, (std::vector{0, 0, 1, 1, 2, 2}));
  EXPECT_EQ(TaskTally::of_this_thread().tasks - before.tasks, 6);
  EXPECT_EQ(std::chrono::round<std::chrono::hours>(before.overlap - TaskTally::of_this_thread().overlap), 2h);
}

}  // namespace
}  // namespace ferrule
