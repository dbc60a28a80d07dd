#include "core/threads.h"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>
#include <thread>

#include "core/cancellation.h"
#include "core/check.h"
#include "core/float_mode.h"
#include "ferrule/options.h"
#include "support/outcomes.h"

namespace ferrule {
namespace {

bool runs_each_task_once(const Threads& threads, int64_t count) {
  std::vector<std::atomic<int>> calls(count);
  threads.for_each(count, [&](int64_t index, int /*worker*/) { ++calls[index]; });
  return std::ranges::all_of(calls, [](const std::atomic<int>& made) { return made == 1; });
}

class ThreadsOfWidth : public testing::TestWithParam<int> {
 protected:
  const Threads threads{GetParam()};
};

TEST_P(ThreadsOfWidth, TakeOnTheCallersFloatModeAndCancellation) {
  const RunOptions options{.should_stop = [] { return false; }};
  for (const FloatMode mode : {FloatMode::current().with_denormals_as_zero(), FloatMode::current()}) {
    const FloatModeScope float_mode(mode);
    const CancellationScope cancellation(&options);
    threads.for_each(50, [&](int64_t, int) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      EXPECT_EQ(FloatMode::current(), mode);
      EXPECT_EQ(CancellationScope::current(), &options);
    });
  }
}

TEST_P(ThreadsOfWidth, RunEachTaskOnce) {
  for (const int64_t count : {0, 1, 2, 6, 7, 8, 1000}) EXPECT_TRUE(runs_each_task_once(threads, count)) << count;
}

TEST_P(ThreadsOfWidth, NeverShareAWorkerIndex) {
  std::vector<std::atomic<int>> occupants(threads.width());
  std::atomic<int> clashes = 0;
  threads.for_each(200, [&](int64_t /*index*/, int worker) {
    if (++occupants.at(worker) != 1) ++clashes;
    std::this_thread::yield();
    --occupants.at(worker);
  });
  EXPECT_EQ(clashes, 0);
}

TEST_P(ThreadsOfWidth, CoverARangeWithoutGapsOrOverlaps) {
  for (const int64_t count : {0, 5, 31, 32, 1001}) {
    std::vector<std::atomic<int>> visits(count);
    threads.for_ranges(count, 16, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) ++visits.at(i);
    });
    EXPECT_EQ(std::ranges::count(visits, 1, [](const std::atomic<int>& made) { return made.load(); }), count);
  }
}

TEST_P(ThreadsOfWidth, PassOnAnExceptionAndCarryOn) {
  EXPECT_TRUE(is_refused("task 41", [&] {
    threads.for_each(100, [](int64_t index, int /*worker*/) { check(index != 41, "task {}", index); });
  }));
  EXPECT_TRUE(runs_each_task_once(threads, 100));
}

TEST_P(ThreadsOfWidth, ServeNestedAndConcurrentCallers) {
  std::atomic<int> successes = 0;
  const auto work = [&] {
    threads.for_each(10,
                     [&](int64_t /*index*/, int /*worker*/) { successes += runs_each_task_once(threads, 20) ? 1 : 0; });
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(successes, 20);
}

#ifndef _WIN32
TEST_P(ThreadsOfWidth, WorkInAForkedChild) {
  ASSERT_TRUE(runs_each_task_once(threads, 100));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // A deadlock then fails the test instead of hanging it.
    _exit(runs_each_task_once(threads, 100) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_each_task_once(threads, 100));
}
#endif

INSTANTIATE_TEST_SUITE_P(Widths, ThreadsOfWidth, testing::Values(1, 2, 3, 7), testing::PrintToStringParamName());

}  // namespace
}  // namespace ferrule
