#include "core/task_queue.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "core/check.h"
#include "core/os/cpu_info.h"
#include "core/os/process.h"

namespace ferrule {

struct TaskQueue::State {
  void serve() {
    // Long enough that a steady flow of requests keeps its threads.
    constexpr std::chrono::milliseconds kLinger{200};
    std::unique_lock lock(mutex);
    while (has_task.wait_for(lock, kLinger, [&] { return !tasks.empty(); })) {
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
      has_finished.notify_all();
    }
    std::erase(threads, std::this_thread::get_id());
  }

  const int64_t process = process_id();
  std::mutex mutex;
  std::condition_variable has_task;
  std::condition_variable has_finished;
  std::deque<std::function<void()>> tasks;
  uint64_t submitted = 0;
  uint64_t finished = 0;
  std::vector<std::thread::id> threads;
  std::exception_ptr error;
};

TaskQueue::TaskQueue(int most_threads) : most_threads_(most_threads), state_(std::make_shared<State>()) {}

std::shared_ptr<TaskQueue::State> TaskQueue::state() const {
  const std::scoped_lock lock(mutex_);
  if (state_->process != process_id()) state_ = std::make_shared<State>();
  return state_;
}

void TaskQueue::submit(std::function<void()> task) {
  const std::shared_ptr<State> shared = state();
  const std::scoped_lock lock(shared->mutex);
  if (shared->threads.size() < std::min<uint64_t>(shared->submitted - shared->finished + 1, most_threads_)) {
    shared->threads.reserve(most_threads_);
    try {
      std::thread thread([shared] { shared->serve(); });
      shared->threads.push_back(thread.get_id());
      thread.detach();
    } catch (const std::system_error& error) {
      if (shared->threads.empty()) fail(ErrorCode::kOutOfMemory, "cannot start a thread: {}", error.what());
    }
  }
  shared->tasks.push_back(std::move(task));
  ++shared->submitted;
  shared->has_task.notify_one();
}

void TaskQueue::wait() const {
  const std::shared_ptr<State> shared = state();
  std::unique_lock lock(shared->mutex);
  // A task may hold the last handle to its own queue.
  if (std::ranges::count(shared->threads, std::this_thread::get_id()) > 0) return;
  shared->has_finished.wait(lock, [&, goal = shared->submitted] { return shared->finished >= goal; });
}

std::exception_ptr TaskQueue::take_error() {
  const std::shared_ptr<State> shared = state();
  const std::scoped_lock lock(shared->mutex);
  return std::exchange(shared->error, nullptr);
}

int most_async_runs() {
  constexpr int kFewest = 4;  // So that on a small machine a long run or two do not hold up all others.
  return std::max(available_cpus(), kFewest);
}

void submit_async_run(std::function<void()> run) {
  static TaskQueue& queue = *new TaskQueue(most_async_runs());
  queue.submit(std::move(run));
}

}  // namespace ferrule
