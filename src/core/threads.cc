#include "core/threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include "core/buffer.h"
#include "core/cancellation.h"
#include "core/check.h"
#include "core/float_mode.h"
#include "core/os/cpu_info.h"
#include "core/os/threading.h"
#include "core/task_tally.h"
#include "ferrule/options.h"

namespace ferrule {
namespace {

// Long enough to bridge the serial steps of a run, or the binding of a plan.
constexpr std::chrono::microseconds kSpinTime{1000};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns false if `done` did not come true in time. It yields now and then, in case threads outnumber CPUs.
template <class Predicate>
bool spin_until(Predicate done) {
  constexpr int kChecksPerYield = 256;
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < kChecksPerYield; ++i) {
      if (done()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + kSpinTime;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

// One call of for_each. Each worker starts on its own stretch of the tasks, so that consecutive steps find their data
// in the same core's cache, and then helps with the stretches of the others, from their far ends.
class Job {
 public:
  Job(int64_t count, int width, FunctionRef<void(int64_t, int)> task, const RunOptions* stop)
      : task_(task), stop_(stop), count_(count), width_(width) {
    for (int worker = 0; worker < width; ++worker) {
      const int64_t end = count * (worker + 1) / width;
      stretches_[worker].end = end;
      stretches_[worker].unclaimed = end - count * worker / width;
    }
  }

  void work(int worker) noexcept {
    try {
      for (int64_t index = count_ * worker / width_; stretches_[worker].claim(); ++index) task_(index, worker);
      for (int turn = 1; turn < width_; ++turn) {
        Stretch& other = stretches_[(worker + turn) % width_];
        while (other.claim()) task_(other.take_last(), worker);
      }
    } catch (...) {
      keep_error();
    }
  }

  void help(int worker) noexcept {
    const FloatModeScope float_mode(float_mode_);
    const CancellationScope cancellation(cancellation_);
    work(worker);
  }

  // For the caller, while it waits for a long task. Only that thread may be able to tell, as with Python's signals.
  void poll_for_stop() noexcept {
    try {
      if (stop_ && !failed_) throw_if_stopped(*stop_);
    } catch (...) {
      keep_error();
    }
  }

  void throw_if_failed() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  // Plain members, so that the unused stretches of a narrow job cost nothing to construct.
  struct alignas(kBufferAlignment) Stretch {
    int64_t unclaimed;
    int64_t end;

    bool claim() { return std::atomic_ref(unclaimed).fetch_sub(1, std::memory_order_relaxed) > 0; }
    int64_t take_last() { return std::atomic_ref(end).fetch_sub(1, std::memory_order_relaxed) - 1; }
  };

  void keep_error() {
    if (!failed_.exchange(true)) error_ = std::current_exception();
  }

  FunctionRef<void(int64_t, int)> task_;
  const RunOptions* stop_;
  const RunOptions* cancellation_ = CancellationScope::current();
  FloatMode float_mode_ = FloatMode::current();
  int64_t count_;
  int width_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  std::array<Stretch, Threads::kMaxWidth> stretches_;
};

// A caller acquires a free worker and offers it a job. An offer that is not taken up in time is withdrawn, so a job
// never waits for a thread to wake.
class alignas(kBufferAlignment) Worker {
 public:
  bool try_acquire(Job& job, int worker) {
    if (is_acquired_.exchange(true, std::memory_order_acquire)) return false;
    job_ = &job;
    index_ = worker;
    caller_cpu_.store(os::current_cpu(), std::memory_order_relaxed);
    if (state_.exchange(kOffered, std::memory_order_release) == kAsleep) os::wake_one(state_);
    return true;
  }

  void release() {
    if (!change_state(kOffered, kIdle)) {
      const auto finished = [&] { return state_.load(std::memory_order_acquire) != kWorking; };
      while (!spin_until(finished)) {
        job_->poll_for_stop();
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    }
    is_acquired_.store(false, std::memory_order_release);
  }

  void rest() { change_state(kIdle, kAsleep); }

  [[noreturn]] void serve() {
    while (true) {
      if (!spin_until([&] { return state_.load(std::memory_order_relaxed) != kIdle; })) rest();
      while (state_.load(std::memory_order_relaxed) == kAsleep) os::wait_while_equal(state_, kAsleep);
      avoid_caller();
      if (change_state(kOffered, kWorking)) {
        job_->help(index_);
        state_.store(kIdle, std::memory_order_release);
      }
    }
  }

 private:
  static constexpr uint32_t kIdle = 0, kAsleep = 1, kOffered = 2, kWorking = 3;

  // Linux often starts or wakes a thread on its waker's CPU, and can take a second to part them while another is idle.
  void avoid_caller() {
    constexpr std::chrono::milliseconds kPause{2};  // With more threads than CPUs, moving cannot help.
    const int cpu = caller_cpu_.load(std::memory_order_relaxed);
    if (cpu != os::current_cpu() || std::chrono::steady_clock::now() < last_move_ + kPause) return;
    os::leave_cpu(cpu);
    last_move_ = std::chrono::steady_clock::now();
  }

  bool change_state(uint32_t from, uint32_t to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<uint32_t> state_{kIdle};
  std::atomic<bool> is_acquired_{false};
  Job* job_ = nullptr;
  int index_ = 0;
  std::atomic<int> caller_cpu_{-1};
  std::chrono::steady_clock::time_point last_move_;
};

// The pool is never destroyed: its detached threads may still be running while the process exits.
class Pool {
 public:
  static Pool& instance() {
    static Pool* const pool = [] {
      // Only the forking thread lives on in a child, so the child starts again with no workers.
      os::call_in_forked_children([] { std::construct_at(&instance()); });
      return new Pool;
    }();
    return *pool;
  }

  void run(Job& job, int width) {
    if (size_.load(std::memory_order_acquire) < width - 1) grow(width - 1);
    std::array<Worker*, Threads::kMaxWidth> acquired;
    int count = 0;
    const int size = size_.load(std::memory_order_acquire);
    for (int i = 0; i < size && count + 1 < width; ++i) {
      if (workers_[i].try_acquire(job, count + 1)) acquired[count++] = &workers_[i];
    }
    job.work(0);
    for (int i = 0; i < count; ++i) acquired[i]->release();
  }

  void rest() {
    for (int i = size_.load(std::memory_order_acquire); i-- > 0;) workers_[i].rest();
  }

  std::atomic<std::chrono::steady_clock::time_point> last_request_end{};

 private:
  // If the system refuses more threads, jobs make do with those that exist.
  void grow(int wanted) {
    const std::scoped_lock lock(growth_);
    const auto serve = [](void* worker) -> void* { static_cast<Worker*>(worker)->serve(); };
    for (int i = size_.load(); i < wanted && os::start_background_thread("ferrule-worker", serve, &workers_[i]); ++i)
      size_.store(i + 1, std::memory_order_release);
  }

  std::array<Worker, Threads::kMaxWidth - 1> workers_;
  std::atomic<int> size_{0};
  std::mutex growth_;
};

}  // namespace

Threads::Threads(int width) : width_(std::min(width == 0 ? available_cpus() : width, kMaxWidth)) {
  check(width >= 0, "the number of threads is {}; give a positive number, or 0 for all CPUs", width);
}

Threads Threads::with_width(int width) const { return Threads(width).stopped_by(stop_); }

Threads Threads::stopped_by(const RunOptions* options) const {
  Threads result = *this;
  result.stop_ = options && may_stop(*options) ? options : nullptr;
  return result;
}

bool Threads::begin_request() const {
  return width_ > 1 && std::chrono::steady_clock::now() >
                           Pool::instance().last_request_end.load(std::memory_order_relaxed) + kSpinTime;
}

void Threads::end_request(bool followed_a_pause) const {
  if (width_ == 1) return;
  Pool::instance().last_request_end.store(std::chrono::steady_clock::now(), std::memory_order_relaxed);
  if (followed_a_pause) Pool::instance().rest();
}

const RunOptions* Threads::stop_options() const { return stop_ ? stop_ : CancellationScope::current(); }

void Threads::check_stop() const {
  if (const RunOptions* const stop = stop_options()) throw_if_stopped(*stop);
}

void Threads::for_each(int64_t count, FunctionRef<void(int64_t, int)> task) const {
  const RunOptions* const stop = stop_options();
  const auto unless_stopped = [&](int64_t index, int worker) {
    if (stop) throw_if_stopped(*stop);
    task(index, worker);
  };
  const auto width = static_cast<int>(std::min<int64_t>(count, width_));
  TaskTally::of_this_thread().tasks += count;
  if (width <= 1) {
    for (int64_t index = 0; index < count; ++index) unless_stopped(index, 0);
    return;
  }
  if (SimulatedCores::are_in_use()) return SimulatedCores::for_each(count, width, unless_stopped);
  Job job(count, width, unless_stopped, stop);
  Pool::instance().run(job, width);
  job.throw_if_failed();
}

void Threads::for_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t, int)> task) const {
  // Several ranges a thread let the faster threads make up for a slow one.
  constexpr int64_t kRangesPerThread = 8;
  // Constants are folded on one thread and on plain kernels, and one node can take minutes.
  constexpr int64_t kRangesWhileLoading = 4096;
  if (count <= 0) return;
  const int64_t most = CancellationScope::current() ? kRangesWhileLoading : width_ > 1 ? width_ * kRangesPerThread : 1;
  int64_t ranges = std::min(count / std::max<int64_t>(grain, 1), most);
  if (ranges <= 1) return task(0, count, 0);
  if (ranges > width_) ranges -= ranges % width_;
  for_each(ranges,
           [&](int64_t index, int worker) { task(count * index / ranges, count * (index + 1) / ranges, worker); });
}

}  // namespace ferrule
