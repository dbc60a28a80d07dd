#include "core/host_queue.h"

#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "core/check.h"

namespace ferrule {

struct HostQueue::State {
  void serve() {
    // Long enough that a steady flow of requests keeps one thread.
    constexpr std::chrono::milliseconds kLinger{200};
    std::unique_lock lock(mutex);
    while (changed.wait_for(lock, kLinger, [&] { return !tasks.empty(); })) {
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      std::exception_ptr failure;
      try {
        task();
      } catch (...) {
        failure = std::current_exception();
      }
      task = nullptr;
      lock.lock();
      if (!error) error = std::move(failure);
      ++finished;
      changed.notify_all();
    }
    worker = {};
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  uint64_t submitted = 0;
  uint64_t finished = 0;
  std::thread::id worker;
  std::exception_ptr error;
};

HostQueue::HostQueue() : state_(std::make_shared<State>()) {}

HostQueue::~HostQueue() { wait(); }

// A forked child has none of its parent's threads, so it starts with an empty queue.
std::shared_ptr<HostQueue::State> HostQueue::state() const {
  const std::scoped_lock lock(mutex_);
  if (state_->process != getpid()) state_ = std::make_shared<State>();
  return state_;
}

void HostQueue::submit(std::function<void()> task) {
  const std::shared_ptr<State> shared = state();
  const std::scoped_lock lock(shared->mutex);
  if (shared->worker == std::thread::id()) {
    try {
      std::thread thread([shared] { shared->serve(); });
      shared->worker = thread.get_id();
      thread.detach();
    } catch (const std::system_error& error) {
      fail(ErrorCode::kOutOfMemory, "cannot start a thread for a stream: {}", error.what());
    }
  }
  shared->tasks.push_back(std::move(task));
  ++shared->submitted;
  shared->changed.notify_all();
}

void HostQueue::wait() const {
  const std::shared_ptr<State> shared = state();
  std::unique_lock lock(shared->mutex);
  // A task may hold the last handle to its own queue.
  if (shared->worker == std::this_thread::get_id()) return;
  shared->changed.wait(lock, [&, goal = shared->submitted] { return shared->finished >= goal; });
}

void HostQueue::copy(Direction direction, void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  if (direction != Direction::kToDevice) return submit([=] { std::memcpy(target, source, bytes); });
  const auto* const first = static_cast<const std::byte*>(source);
  submit([target, staged = std::vector(first, first + bytes)] { std::memcpy(target, staged.data(), staged.size()); });
}

void HostQueue::synchronize() {
  wait();
  const std::shared_ptr<State> shared = state();
  std::unique_lock lock(shared->mutex);
  const std::exception_ptr error = std::exchange(shared->error, nullptr);
  lock.unlock();
  if (error) std::rethrow_exception(error);
}

void HostQueue::keep_alive(const std::shared_ptr<const void>& memory) {
  submit([memory] {});
}

}  // namespace ferrule
