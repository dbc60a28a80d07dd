#pragma once

#include <set>

#include "core/function_ref.h"
#include "generation/kv_cache.h"

namespace ferrule {

/// A text whose next token is wanted.
struct Sequence {
  std::vector<int64_t> tokens;
  /// Tokens that may follow, which are checked in the same step if there is room.
  std::vector<int64_t> guesses{};
  /// It takes no part in steps, and is the first to lose its pages.
  bool is_paused = false;
  /// It was in a step that failed, so the next one that it is in has no other.
  bool is_suspect = false;

  // These are the Scheduler's.
  KvCache::BlockTable table{};
  uint32_t variant = 0;
};

/// Decides which tokens go into each step, and who has the pages. It knows nothing of models or threads.
///
/// Older sequences come first. One that needs pages takes those of paused or younger ones, which are computed again
/// later.
class Scheduler {
 public:
  struct Piece {
    Sequence* sequence;
    int64_t past;
    std::vector<int64_t> tokens;
    /// How many of the last tokens have their logits computed: none before the end of a prompt, and otherwise one more
    /// than the guesses.
    int64_t wanted_logits;
    std::vector<std::byte*> pages;
  };

  struct Step {
    std::vector<Piece> pieces;
    /// These could not go on even with all pages to themselves.
    std::vector<Sequence*> too_long;
  };

  /// A text that reaches one of the `thresholds` must be read from its start, and at least that far in one step.
  Scheduler(const KvCache::Sizes& sizes, std::set<int64_t> thresholds)
      : cache_(sizes), thresholds_(std::move(thresholds)) {}

  const KvCache& cache() const { return cache_; }
  int64_t reused_tokens() const { return reused_tokens_; }
  int64_t preemptions() const { return preemptions_; }

  /// With a `parent` whose tokens it starts with, it takes over what that has computed.
  void add(Sequence& sequence, const Sequence* parent = nullptr);
  void remove(Sequence& sequence);

  /// No sequence of a step may be removed or forked until it has been finished or given up.
  Step plan();
  /// The sequence's tokens now include those that were chosen. No later query sees a key before `first_needed`.
  void finish(const Piece& piece, int64_t first_needed);

 private:
  uint32_t variant_for(int64_t length) const;
  bool waits_for_shared_prefix(const Sequence& sequence, const Step& step) const;
  bool preempt(FunctionRef<bool(size_t position)> may_lose);
  void schedule(size_t position, int64_t& budget, Step& step);

  KvCache cache_;
  std::set<int64_t> thresholds_;
  std::vector<Sequence*> sequences_;  // The oldest first.
  int64_t reused_tokens_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace ferrule
