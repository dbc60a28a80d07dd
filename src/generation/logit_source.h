#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ferrule/options.h"

namespace ferrule {

/// The model, as one text sees it. Texts that have all asked before any waits may share a step.
class LogitSource {
 public:
  virtual ~LogitSource() = default;

  /// The tokens start with those of the last call, or are the same if that has not been answered.
  virtual void ask(std::span<const int64_t> tokens) = 0;
  /// The logits that follow them. A call that was cancelled may be made again.
  virtual std::vector<float> wait(const RunOptions& options) = 0;
  /// For another text that goes on from the last answer.
  virtual std::unique_ptr<LogitSource> fork() = 0;
};

}  // namespace ferrule
