#pragma once

#include <mutex>

namespace ferrule {

/// A mutex that is never held at a `fork`, which waits for it. So a child finds it free, and what it guards whole.
/// Its holder must not wait for other threads.
class BriefMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

}  // namespace ferrule
