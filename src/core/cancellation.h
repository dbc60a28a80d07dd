// Stopping work that is too spread out to be handed a RunOptions, as the loading of a model is.
#pragma once

namespace ferrule {

struct RunOptions;

/// Whether anything in the options could ever stop the work.
bool may_stop(const RunOptions& options);
/// Throws kCancelled if the options say that it is time to stop.
void throw_if_stopped(const RunOptions& options);

/// While it lives, `options` can stop this thread's work, and that of the pool's workers which help it.
class CancellationScope {
 public:
  /// `options` may be null.
  explicit CancellationScope(const RunOptions* options);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

  /// The options of this thread's innermost scope. Null if nothing can stop it.
  static const RunOptions* current();

 private:
  const RunOptions* outer_;
};

/// Throws kCancelled if this thread's scope says so. Long work calls it every few milliseconds at least.
void check_cancellation();

}  // namespace ferrule
