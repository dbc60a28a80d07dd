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
  /// The inputs of its encoder, if there is one. They must outlive it.
  std::span<const int64_t> encoder_words{};
  /// It takes no part in steps, and is the first to lose its pages.
  bool is_paused = false;
  /// It was in a step that failed, so the next one that it is in has no other.
  bool is_suspect = false;

  // These are the Scheduler's.
  KvCache::BlockTable table{};
  uint16_t variant = 0;
  std::optional<size_t> encoded_bytes{};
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
    int64_t wanted_logits = 0;
    std::vector<std::byte*> pages{};
    std::vector<std::byte*> window_pages{};
    KvCache::Tensors encoded{};
    KvCache::Tensors state{};  ///< Empty before the first token.
  };

  struct Step {
    std::vector<Piece> pieces;
    /// These could not go on even with all pages to themselves.
    std::vector<Sequence*> too_long;
    /// Its encoder is to run.
    Sequence* to_encode = nullptr;
    int64_t guesses = 0;  ///< Of all pieces.

    bool is_idle() const { return pieces.empty() && !to_encode; }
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
  /// The sequence's tokens now include those that were chosen. No later query sees a key before `first_in_window`
  /// through a window. `state` is the recurrent state after all the piece's tokens.
  void finish(const Piece& piece, int64_t first_in_window, KvCache::Tensors state);
  void finish_encoding(Sequence& sequence, KvCache::Tensors results);

 private:
  uint16_t variant_for(int64_t length) const;
  bool waits_for_shared_prefix(const Sequence& sequence, const Step& step) const;
  bool preempt(FunctionRef<bool(size_t position)> may_lose);
  /// Preempts paused sequences, and if `may_displace` the younger ones too, until `fits` holds. Returns whether it
  /// does.
  bool make_room(size_t position, const Step& step, bool may_displace, FunctionRef<bool()> fits);
  void schedule_encoding(size_t position, Step& step);
  /// Gives a sequence the pages that it can reuse. Returns false if it has to wait.
  bool admit(size_t position, const Step& step);
  int64_t end_of_piece(const Sequence& sequence, int64_t budget) const;
  void schedule(size_t position, int64_t& budget, Step& step);

  KvCache cache_;
  std::set<int64_t> thresholds_;
  std::vector<Sequence*> sequences_;  // The oldest first.
  size_t last_encoded_bytes_ = 0;     // The best guess for the next.
  int64_t reused_tokens_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace ferrule
