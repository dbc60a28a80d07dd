#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace ferrule {

struct RunOptions;

/// A share of the process's one thread pool: the calling thread and up to `width() - 1` workers.
///
/// Workers start when they are first needed, spin briefly after a job and then sleep. A forked child starts its own.
/// When other callers hold the workers, a job runs on fewer threads, so results must not depend on who runs a task.
/// For that reason workers also take on the caller's FloatMode, and its CancellationScope.
class Threads {
 public:
  static constexpr int kMaxWidth = 256;

  /// A width of 0 means every CPU that the process may use.
  explicit Threads(int width = 1);

  int width() const { return width_; }
  Threads with_width(int width) const;
  /// The same threads, which check before each task whether they are to stop. `options` may be null.
  Threads stopped_by(const RunOptions* options) const;
  /// Throws kCancelled if the run is to stop.
  void check_stop() const;

  /// Calls `task(index, worker)` for each index in [0, count) and waits for all of them. No two calls run at once with
  /// the same `worker`, an index below `width()` that is 0 for the caller. If tasks throw, one of the exceptions is
  /// thrown here.
  void for_each(int64_t count, FunctionRef<void(int64_t index, int worker)> task) const;

  /// Splits [0, count) into ranges of at least `grain` items. Work of less than two grains runs on the caller.
  void for_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t begin, int64_t end, int worker)> task) const;

  /// These two mark a whole request, and the first says whether it follows a pause. If so the next may well do too, and
  /// the workers sleep as soon as it has ended.
  bool begin_request() const;
  void end_request(bool followed_a_pause) const;

 private:
  /// These threads' own options, or else those of the caller's scope.
  const RunOptions* stop_options() const;

  int width_;
  const RunOptions* stop_ = nullptr;
};

}  // namespace ferrule
