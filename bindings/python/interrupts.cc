#include "interrupts.h"

#include "core/os/threading.h"

namespace ferrule::python {
namespace {

// Taking the GIL from a busy thread costs 5 ms, so this is as seldom as a person will put up with.
constexpr std::chrono::milliseconds kPollInterval{200};

bool is_main_thread() {
  thread_local const bool is_main = os::is_main_thread();
  return is_main;
}

}  // namespace

SignalWatch::SignalWatch(RunOptions& options) {
  if (!is_main_thread()) return;
  next_poll_ = std::chrono::steady_clock::now() + kPollInterval;
  options.should_stop = [this] { return should_stop(); };
}

bool SignalWatch::should_stop() {
  if (is_interrupted_.load(std::memory_order_relaxed)) return true;
  if (!is_main_thread() || std::chrono::steady_clock::now() < next_poll_) return false;
  const GilHeld locked;
  next_poll_ = std::chrono::steady_clock::now() + kPollInterval;
  if (PyErr_CheckSignals() == 0) return false;
  raised_ = std::make_exception_ptr(nb::python_error());
  is_interrupted_ = true;
  return true;
}

}  // namespace ferrule::python
