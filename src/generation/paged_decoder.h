#pragma once

#include "generation/paged_rewrite.h"
#include "generation/scheduler.h"

namespace ferrule {

/// Runs the steps that a Scheduler plans, one at a time.
class PagedDecoder {
 public:
  struct Result {
    Tensor logits;  ///< [1, rows, vocabulary]: those that the pieces want, in order.
    /// For each piece, the first key that a later query may see.
    std::vector<int64_t> first_needed;
  };

  PagedDecoder(PagedModel model, const Options& options);

  const PagedModel& model() const { return model_; }
  const Engine& engine() const { return engine_; }
  const Threads& threads() const;

  Result run(std::span<const Scheduler::Piece> pieces, const RunOptions& options);
  /// For the child of a `fork`, in which a thread that is gone may have been running a step.
  void abandon_context();

 private:
  PagedModel model_;
  Engine engine_;
  std::unique_ptr<ExecutionContext> context_;
  /// For each mask, the first that is the same edge. Layers mostly share one.
  std::vector<size_t> first_twins_;
};

}  // namespace ferrule
