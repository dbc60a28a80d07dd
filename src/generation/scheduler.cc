#include "generation/scheduler.h"

#include <algorithm>
#include <utility>

namespace ferrule {
namespace {

// The tokens of prompts in one step. They bound its activations, and the wait of those who are decoding.
constexpr int64_t kPromptTokensAlone = 512;
constexpr int64_t kPromptTokensBesideDecoding = 128;

bool is_decoding(const Sequence* sequence) {
  return !sequence->is_paused && sequence->table.length() > 0 &&
         sequence->table.length() + 1 == std::ssize(sequence->tokens);
}

}  // namespace

uint32_t Scheduler::variant_for(int64_t length) const {
  return static_cast<uint32_t>(std::distance(thresholds_.begin(), thresholds_.upper_bound(length)));
}

void Scheduler::add(Sequence& sequence, const Sequence* parent) {
  sequences_.reserve(sequences_.size() + 1);
  if (parent) {
    sequence.table = cache_.fork(parent->table);
    sequence.variant = parent->variant;
  }
  sequences_.insert(parent ? std::next(std::ranges::find(sequences_, parent)) : sequences_.end(), &sequence);
}

void Scheduler::remove(Sequence& sequence) {
  cache_.release(sequence.table, sequence.tokens);
  std::erase(sequences_, &sequence);
}

// Several samples of one prompt compute it once.
bool Scheduler::waits_for_shared_prefix(const Sequence& sequence, const Step& step) const {
  const int64_t page = cache_.sizes().page_tokens;
  return std::ranges::any_of(step.pieces, [&](const Piece& piece) {
    const int64_t shared = std::ranges::mismatch(sequence.tokens, piece.sequence->tokens).in1 - sequence.tokens.begin();
    return std::min(shared, std::ssize(sequence.tokens) - 1) / page > piece.past / page;
  });
}

// Takes the pages of the youngest that may lose them. Returns false if there is none.
bool Scheduler::preempt(FunctionRef<bool(size_t)> may_lose) {
  for (size_t position = sequences_.size(); position-- > 0;) {
    Sequence& victim = *sequences_[position];
    if (victim.table.is_empty() || !may_lose(position)) continue;
    cache_.release(victim.table, victim.tokens);
    ++preemptions_;
    return true;
  }
  return false;
}

void Scheduler::schedule(size_t position, int64_t& budget, Step& step) {
  Sequence& sequence = *sequences_[position];
  const int64_t length = std::ssize(sequence.tokens);
  KvCache::BlockTable& table = sequence.table;
  if (std::exchange(sequence.variant, variant_for(length)) != sequence.variant) cache_.release(table, sequence.tokens);
  const bool decodes = is_decoding(&sequence);
  const bool starts = table.is_empty();
  if (!decodes && (budget <= 0 || (starts && waits_for_shared_prefix(sequence, step)))) return;
  if (starts) table = cache_.reuse(sequence.variant, std::span(sequence.tokens).first(length - 1));
  const auto is_paused = [&](size_t other) { return sequences_[other]->is_paused; };
  const auto comes_later = [&](size_t other) { return other > position || (other < position && step.pieces.empty()); };
  if (starts && !step.pieces.empty()) {
    // A prompt that would be preempted halfway is not begun, and no younger one overtakes it.
    while (!cache_.has_room(table, length) && preempt(is_paused)) {
    }
    if (!cache_.has_room(table, length)) {
      budget = 0;
      return cache_.release(table, sequence.tokens);
    }
  }

  const int64_t past = table.length();
  const auto next_threshold = thresholds_.upper_bound(length);
  const int64_t least_end = std::max(past + 1, next_threshold == thresholds_.begin() ? 0 : *std::prev(next_threshold));
  int64_t end = decodes ? length : std::max(std::min(past + budget, length), least_end);
  while (!cache_.has_room(table, end) && (preempt(is_paused) || preempt(comes_later))) {
  }
  while (end > least_end && !cache_.has_room(table, end)) --end;
  if (!cache_.has_room(table, end)) {
    if (step.pieces.empty()) step.too_long.push_back(&sequence);
    return;
  }
  int64_t guesses = end < length ? 0 : std::ssize(sequence.guesses);
  if (next_threshold != thresholds_.end()) guesses = std::min(guesses, *next_threshold - 1 - length);
  while (!cache_.has_room(table, end + guesses)) --guesses;
  cache_.reserve(table, end + guesses);
  if (starts) reused_tokens_ += past;
  if (!decodes) budget -= end - past;

  Piece piece{&sequence,
              past,
              {sequence.tokens.begin() + past, sequence.tokens.begin() + end},
              end < length ? 0 : guesses + 1,
              table.addresses()};
  piece.tokens.insert(piece.tokens.end(), sequence.guesses.begin(), sequence.guesses.begin() + guesses);
  step.pieces.push_back(std::move(piece));
}

Scheduler::Step Scheduler::plan() {
  Step step;
  int64_t budget = std::ranges::any_of(sequences_, is_decoding) ? kPromptTokensBesideDecoding : kPromptTokensAlone;
  const auto suspect =
      std::ranges::find_if(sequences_, [](const Sequence* each) { return each->is_suspect && !each->is_paused; });
  if (suspect != sequences_.end()) {
    schedule(suspect - sequences_.begin(), budget, step);
    return step;
  }
  for (size_t position = 0; position < sequences_.size() && step.too_long.empty(); ++position) {
    if (!sequences_[position]->is_paused) schedule(position, budget, step);
  }
  return step;
}

void Scheduler::finish(const Piece& piece, int64_t first_needed) {
  Sequence& sequence = *piece.sequence;
  // A guess counts if it was chosen and another token has followed it.
  int64_t count = 0;
  while (count < std::ssize(piece.tokens) && piece.past + count + 1 < std::ssize(sequence.tokens) &&
         sequence.tokens[piece.past + count] == piece.tokens[count])
    ++count;
  if (piece.wanted_logits == 1) count = std::ssize(piece.tokens);  // Its next token may be chosen later.
  cache_.commit(sequence.table, std::span(sequence.tokens).first(piece.past + count));
  cache_.drop_before(sequence.table, first_needed);
  sequence.is_suspect = false;
}

}  // namespace ferrule
