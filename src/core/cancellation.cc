#include "core/cancellation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.h"
#include "ferrule/options.h"

namespace ferrule {
namespace {

thread_local const RunOptions* current_options = nullptr;

}  // namespace

RunOptions RunOptions::within(double seconds) {
  constexpr double kAsGoodAsNever = 1e9;
  check(!std::isnan(seconds), "the time limit is not a number");
  const std::chrono::duration<double> time(std::clamp(seconds, 0.0, kAsGoodAsNever));
  return {.deadline = std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(time)};
}

bool may_stop(const RunOptions& options) {
  return options.deadline || options.stop_token.stop_possible() || options.should_stop;
}

void throw_if_stopped(const RunOptions& options) {
  if (options.stop_token.stop_requested() || (options.should_stop && options.should_stop())) {
    fail(ErrorCode::kCancelled, "the run was cancelled");
  }
  if (options.deadline && std::chrono::steady_clock::now() >= *options.deadline) {
    fail(ErrorCode::kCancelled, "the run was cancelled, because its deadline has passed");
  }
}

CancellationScope::CancellationScope(const RunOptions* options)
    : outer_(std::exchange(current_options, options && may_stop(*options) ? options : nullptr)) {}

CancellationScope::~CancellationScope() { current_options = outer_; }

const RunOptions* CancellationScope::current() { return current_options; }

void check_cancellation() {
  if (current_options) throw_if_stopped(*current_options);
}

}  // namespace ferrule
