#pragma once

#include <functional>

#include "core/device_driver.h"
#include "core/task_queue.h"

namespace ferrule {

/// The CPU's queue. It has a thread of its own while it has work.
class HostQueue : public Queue {
 public:
  HostQueue() = default;
  HostQueue(const HostQueue&) = delete;
  HostQueue& operator=(const HostQueue&) = delete;
  ~HostQueue() override { wait(); }

  /// What the task throws is kept for `synchronize`. Later tasks run all the same.
  void submit(std::function<void()> task) { tasks_.submit(std::move(task)); }
  /// Waits for all work so far, and keeps any error.
  void wait() const { tasks_.wait(); }

  void copy(Direction direction, void* target, const void* source, size_t bytes) override;
  void synchronize() override;
  void keep_alive(const std::shared_ptr<const void>& memory) override;

 private:
  TaskQueue tasks_{1};
};

}  // namespace ferrule
