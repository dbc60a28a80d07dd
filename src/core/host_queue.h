#pragma once

#include <functional>

#include "core/brief_mutex.h"
#include "core/device_driver.h"

namespace ferrule {

/// The CPU's queue. It has a thread of its own for as long as it has work, and a little longer.
class HostQueue : public Queue {
 public:
  HostQueue();
  HostQueue(const HostQueue&) = delete;
  HostQueue& operator=(const HostQueue&) = delete;
  ~HostQueue() override;

  /// What the task throws is kept for `synchronize`. Later tasks run all the same.
  void submit(std::function<void()> task);
  /// Waits for all work so far, and keeps any error.
  void wait() const;

  void copy(Direction direction, void* target, const void* source, size_t bytes) override;
  void synchronize() override;
  void keep_alive(const std::shared_ptr<const void>& memory) override;

 private:
  struct State;

  std::shared_ptr<State> state() const;

  mutable BriefMutex mutex_;
  mutable std::shared_ptr<State> state_;
};

}  // namespace ferrule
