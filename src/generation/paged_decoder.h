#pragma once

#include "generation/device_tables.h"
#include "generation/paged_rewrite.h"
#include "generation/scheduler.h"

namespace ferrule {

/// Runs the steps that a Scheduler plans, one at a time.
class PagedDecoder {
 public:
  struct Result {
    /// [1, rows, vocabulary]: those that the pieces want, in order. On a GPU, the next step overwrites them.
    Tensor logits;
    /// For each piece, the first key that a later query may see through a window, and the recurrent state.
    std::vector<int64_t> first_in_window;
    std::vector<KvCache::Tensors> states;
  };

  PagedDecoder(PagedModel model, const Options& options, std::optional<int64_t> max_length);

  /// What a page and a recurrent state take. The limits are left open.
  const KvCache::Sizes& sizes() const { return sizes_; }
  const PagedModel& model() const { return model_; }
  const Engine& engine() const { return engine_; }
  const Threads& threads() const;

  Result run(std::span<const Scheduler::Piece> pieces, const RunOptions& options);
  /// For the child of a `fork`, in which a thread that is gone may have been running a step.
  void abandon_context();

 private:
  struct Placement {
    bool has_window;
    int64_t offset;
  };
  class SequenceInputs;

  /// Which layers do not see the start of the longest text.
  std::vector<bool> find_windows(std::optional<int64_t> max_length) const;
  /// Has a GPU write its logits where it did before, so that the step can be one graph.
  void bind_logits(int64_t rows);

  PagedModel model_;
  Engine engine_;
  std::unique_ptr<ExecutionContext> context_;
  KvCache::Sizes sizes_;
  std::vector<Placement> placements_;
  DeviceTables tables_;
  Tensor logits_;  // The largest so far, if they are on a GPU.
};

}  // namespace ferrule
