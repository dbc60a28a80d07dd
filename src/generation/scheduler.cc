#include "generation/scheduler.h"

#include <algorithm>
#include <utility>

namespace ferrule {
namespace {

// The tokens of prompts in one step. They bound its activations, and the wait of those who are decoding.
constexpr int64_t kPromptTokensAlone = 512;
constexpr int64_t kPromptTokensBesideDecoding = 128;

// These bound the rows of logits in a step, each of which is as long as the vocabulary.
constexpr size_t kSequencesInAStep = 256;
constexpr int64_t kGuessesInAStep = 128;

bool is_decoding(const Sequence* sequence) {
  return !sequence->is_paused && sequence->table.length() > 0 &&
         sequence->table.length() + 1 == std::ssize(sequence->tokens);
}

}  // namespace

uint16_t Scheduler::variant_for(int64_t length) const {
  return static_cast<uint16_t>(std::distance(thresholds_.begin(), thresholds_.upper_bound(length)));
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
    return std::ranges::equal(sequence.encoder_words, piece.sequence->encoder_words) &&
           std::min<int64_t>(shared, std::ssize(sequence.tokens) - 1) / page > piece.past / page;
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

bool Scheduler::make_room(size_t position, const Step& step, bool may_displace, FunctionRef<bool()> fits) {
  const auto is_paused = [&](size_t other) { return sequences_[other]->is_paused; };
  const auto comes_later = [&](size_t other) { return other > position || (other < position && step.is_idle()); };
  while (!fits()) {
    if (!preempt(is_paused) && !(may_displace && preempt(comes_later))) return false;
  }
  return true;
}

void Scheduler::schedule_encoding(size_t position, Step& step) {
  Sequence& sequence = *sequences_[position];
  const size_t bytes = sequence.encoded_bytes.value_or(last_encoded_bytes_);
  const int64_t length = step.is_idle() ? 1 : std::ssize(sequence.tokens);
  const bool fits = make_room(position, step, step.is_idle(), [&] { return cache_.has_room({}, length, bytes); });
  if (fits || (step.is_idle() && !sequence.encoded_bytes)) {
    step.to_encode = &sequence;
  } else if (step.is_idle()) {
    step.too_long.push_back(&sequence);
  }
}

// A prompt that would be preempted halfway is not begun, unless nothing else runs.
bool Scheduler::admit(size_t position, const Step& step) {
  Sequence& sequence = *sequences_[position];
  KvCache::BlockTable& table = sequence.table;
  const int64_t length = std::ssize(sequence.tokens);
  table = cache_.reuse(sequence.variant, sequence.encoder_words, std::span(sequence.tokens).first(length - 1));
  const int64_t end = step.is_idle() ? table.length() + 1 : length;
  if (make_room(position, step, step.is_idle(), [&] { return cache_.has_room(table, end); })) return true;
  // Reused pages come with more of a window than the text needs. Without them it may yet fit.
  KvCache::BlockTable bare = cache_.reuse(sequence.variant, sequence.encoder_words, {});
  cache_.release(table, sequence.tokens);
  if (step.is_idle()) std::swap(table, bare);
  cache_.release(bare, {});
  return step.is_idle();
}

// A recurrent state can be kept only at the end of a piece. So one ends with the last page that an earlier text shares,
// and one with the last page of the prompt.
int64_t Scheduler::end_of_piece(const Sequence& sequence, int64_t budget) const {
  const int64_t past = sequence.table.length();
  const int64_t length = std::ssize(sequence.tokens);
  const int64_t end = std::min(past + budget, length);
  if (cache_.sizes().state_bytes == 0) return end;
  const int64_t page = cache_.sizes().page_tokens;
  for (const int64_t stop : {sequence.table.shared_length(), length - 1}) {
    if (const int64_t border = std::min(stop, end) / page * page; border > past) return border;
  }
  return end;
}

void Scheduler::schedule(size_t position, int64_t& budget, Step& step) {
  Sequence& sequence = *sequences_[position];
  const int64_t length = std::ssize(sequence.tokens);
  KvCache::BlockTable& table = sequence.table;
  if (std::exchange(sequence.variant, variant_for(length)) != sequence.variant) cache_.release(table, sequence.tokens);
  const bool decodes = is_decoding(&sequence);
  const bool starts = table.is_empty();
  if (!decodes && (budget <= 0 || (starts && waits_for_shared_prefix(sequence, step)))) return;
  const bool needs_encoding = starts && !sequence.encoder_words.empty() && !cache_.has_encoded(sequence.encoder_words);
  if (needs_encoding) schedule_encoding(position, step);
  if (needs_encoding || (starts && !admit(position, step))) {
    budget = 0;  // No younger prompt overtakes it.
    return;
  }

  const int64_t past = table.length();
  const auto next_threshold = thresholds_.upper_bound(length);
  const int64_t least_end = std::max(past + 1, next_threshold == thresholds_.begin() ? 0 : *std::prev(next_threshold));
  int64_t end = decodes ? length : std::max(end_of_piece(sequence, budget), least_end);
  make_room(position, step, /*may_displace=*/true, [&] { return cache_.has_room(table, end); });
  while (end > least_end && !cache_.has_room(table, end)) --end;
  if (!cache_.has_room(table, end)) {
    if (step.is_idle()) step.too_long.push_back(&sequence);
    return;
  }
  // A wrong guess undoes the whole piece of a recurrent model, so the piece that makes up for it has none.
  const bool may_guess = end == length && (decodes || cache_.sizes().state_bytes == 0);
  int64_t guesses = may_guess ? std::min<int64_t>(std::ssize(sequence.guesses), kGuessesInAStep - step.guesses) : 0;
  if (next_threshold != thresholds_.end()) guesses = std::min(guesses, *next_threshold - 1 - length);
  while (!cache_.has_room(table, end + guesses)) --guesses;
  cache_.reserve(table, end + guesses);
  step.guesses += guesses;
  if (starts) reused_tokens_ += past;
  if (!decodes) budget -= end - past;

  Piece piece{&sequence,
              past,
              {sequence.tokens.begin() + past, sequence.tokens.begin() + end},
              end < length ? 0 : guesses + 1,
              table.addresses(),
              table.window_addresses(),
              table.encoded(),
              table.state()};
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
  for (size_t position = 0;
       position < sequences_.size() && step.too_long.empty() && step.pieces.size() < kSequencesInAStep; ++position) {
    if (!sequences_[position]->is_paused) schedule(position, budget, step);
  }
  return step;
}

void Scheduler::finish_encoding(Sequence& sequence, KvCache::Tensors results) {
  sequence.encoded_bytes = last_encoded_bytes_ = cache_.add_encoded(sequence.encoder_words, std::move(results));
}

void Scheduler::finish(const Piece& piece, int64_t first_in_window, KvCache::Tensors state) {
  Sequence& sequence = *piece.sequence;
  // A guess counts if it was chosen and another token has followed it.
  int64_t count = 0;
  while (count < std::ssize(piece.tokens) && piece.past + count + 1 < std::ssize(sequence.tokens) &&
         sequence.tokens[piece.past + count] == piece.tokens[count])
    ++count;
  if (piece.wanted_logits == 1) count = std::ssize(piece.tokens);  // Its next token may be chosen later.
  sequence.is_suspect = false;
  if (!state.empty() && count < std::ssize(piece.tokens)) return;
  cache_.commit(sequence.table, std::span(sequence.tokens).first(piece.past + count), std::move(state));
  cache_.slide_window(sequence.table, first_in_window);
  if (piece.wanted_logits == 0) cache_.take_snapshot(sequence.table);
}

}  // namespace ferrule
