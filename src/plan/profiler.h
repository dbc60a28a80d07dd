#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <thread>

#include "backend/step.h"
#include "core/os/brief_mutex.h"
#include "core/task_tally.h"
#include "ferrule/reports.h"

namespace ferrule {

/// Collects the timed steps of an engine's runs. Any thread may use it.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  /// Where a thread stands when a step begins or ends.
  struct Mark {
    static Mark now() { return {Clock::now(), TaskTally::of_this_thread()}; }

    Clock::time_point time;
    TaskTally tally;
  };

  int64_t next_run() { return runs_++; }
  /// A step that has just ended on this thread. Its `origin` must outlive the profiler.
  void record(const Step& step, int64_t run, const Mark& start);
  Profile take();

 private:
  struct Record {
    const Operation* origin;
    std::string_view kernel;
    Device device;
    int64_t run;
    std::thread::id thread;
    Clock::time_point start;
    Clock::duration duration;
    double flops;
    double bytes;
    int64_t tasks;
  };

  const Clock::time_point epoch_ = Clock::now();
  std::atomic<int64_t> runs_{0};
  BriefMutex mutex_;
  std::deque<Record> records_;
  int64_t dropped_ = 0;
};

}  // namespace ferrule
