#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "bindings.h"
#include "core/cancellation.h"

namespace ferrule::python {

/// Lets Python's signal handlers run now and then during a run on the main thread. If one raises, as that of Ctrl-C
/// does, the run stops.
class SignalWatch {
 public:
  explicit SignalWatch(RunOptions& options);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  void raise_if_interrupted() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  bool should_stop();

  std::chrono::steady_clock::time_point next_poll_;
  std::atomic<bool> is_interrupted_ = false;
  std::exception_ptr raised_;
};

/// Calls `run(options)` without the GIL.
template <class Run>
void run_interruptibly(RunOptions options, const Run& run) {
  SignalWatch watch(options);
  try {
    without_gil([&] { run(options); });
  } catch (const Error&) {
    watch.raise_if_interrupted();
    throw;
  }
  watch.raise_if_interrupted();
}

/// Returns `load()`, which runs without the GIL and stops for signals as a run does.
template <class Load>
auto load_interruptibly(const Load& load) {
  std::optional<decltype(load())> result;
  run_interruptibly({}, [&](const RunOptions& options) {
    const CancellationScope scope(&options);
    result.emplace(load());
  });
  return std::move(result).value();  // NOLINT(bugprone-unchecked-optional-access): otherwise it has thrown.
}

}  // namespace ferrule::python
