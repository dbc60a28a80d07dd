#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "core/os/brief_mutex.h"

namespace ferrule {

/// Tasks that start in order, on a bounded number of threads. A thread lives for as long as there is work, and a little
/// longer. A forked child has none of its parent's threads, so it starts with an empty queue.
class TaskQueue {
 public:
  explicit TaskQueue(int most_threads);

  /// What the task throws is kept for `take_error`. Later tasks run all the same.
  void submit(std::function<void()> task);
  /// Waits until as many tasks have ended as have been submitted so far. Within a task it returns at once.
  void wait() const;
  /// The first error since the last call, or null.
  std::exception_ptr take_error();

 private:
  struct State;

  std::shared_ptr<State> state() const;

  int most_threads_;
  mutable BriefMutex mutex_;
  mutable std::shared_ptr<State> state_;
};

/// How many asynchronous runs the process does at once. Each holds an arena, and more would only share the same CPUs.
int most_async_runs();

/// Adds to the process's queue of asynchronous runs.
void submit_async_run(std::function<void()> run);

}  // namespace ferrule
