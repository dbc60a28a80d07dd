// In place of keys and values, a page holds for each token a hash of the text up to it.
#include "generation/scheduler.h"

#include <gtest/gtest.h>

#include <cstring>
#include <list>
#include <random>

namespace ferrule {
namespace {

constexpr int64_t kTokensOfAPage = 4;

KvCache::Sizes pages(int64_t count) { return {kTokensOfAPage, kTokensOfAPage * sizeof(uint64_t), count, count}; }

// Checks what the cache holds, appends the piece's tokens, and chooses a 1 after a whole text.
void run_piece(Scheduler& scheduler, const Scheduler::Piece& piece) {
  std::vector<int64_t>& tokens = piece.sequence->tokens;
  uint64_t hash = 0;
  for (int64_t position = 0; position < piece.past + std::ssize(piece.tokens); ++position) {
    hash = hash * 31 + tokens[position] + 1;
    std::byte* const slot = piece.pages[position / kTokensOfAPage] + position % kTokensOfAPage * sizeof(hash);
    if (position >= piece.past) std::memcpy(slot, &hash, sizeof(hash));
    ASSERT_EQ(std::memcmp(slot, &hash, sizeof(hash)), 0) << "position " << position;
  }
  if (piece.wanted_logits > 0) tokens.push_back(1);
  scheduler.finish(piece, 0);
}

TEST(Scheduler, EachTextReadsItsOwnPastUnderAnyTraffic) {
  constexpr size_t kLongest = 30;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  Scheduler scheduler(pages(12), {});
  std::list<Sequence> live;
  for (int turn = 0; turn < 3000; ++turn) {
    if (live.size() < 6) {
      const Sequence* const parent = !live.empty() && random() % 4 == 0 ? &live.front() : nullptr;
      std::vector<int64_t> tokens(1 + random() % 20);
      for (int64_t& token : tokens) token = random() % 8 == 0 ? 1 : 0;
      scheduler.add(live.emplace_back(Sequence{parent ? parent->tokens : tokens}), parent);
    }
    for (Sequence& sequence : live) sequence.is_paused = random() % 5 == 0;
    const Scheduler::Step step = scheduler.plan();
    ASSERT_TRUE(step.too_long.empty());
    ASSERT_EQ(step.pieces.empty(), std::ranges::all_of(live, &Sequence::is_paused));
    for (const Scheduler::Piece& piece : step.pieces) run_piece(scheduler, piece);
    ASSERT_LE(scheduler.cache().page_count(), 12);
    live.remove_if([&](Sequence& sequence) {
      const bool ends = sequence.tokens.size() == kLongest || random() % 20 == 0;
      if (ends) scheduler.remove(sequence);
      return ends;
    });
  }
  for (Sequence& sequence : live) scheduler.remove(sequence);
  EXPECT_EQ(scheduler.cache().pages_in_use(), 0);
  EXPECT_GT(scheduler.reused_tokens(), 0);
  EXPECT_GT(scheduler.preemptions(), 0);
}

TEST(Scheduler, TheLeastRecentlyUsedPagesGoFirst) {
  Scheduler scheduler(pages(5), {});
  const auto reused_by = [&](int64_t token) {
    Sequence sequence{std::vector<int64_t>(2 * kTokensOfAPage, token)};
    scheduler.add(sequence);
    const Scheduler::Piece piece = scheduler.plan().pieces.at(0);
    run_piece(scheduler, piece);
    scheduler.remove(sequence);
    return piece.past;
  };
  for (const int64_t token : {5, 6, 7, 8}) EXPECT_EQ(reused_by(token), 0);
  EXPECT_EQ(reused_by(8), 2 * kTokensOfAPage - 1);
  EXPECT_EQ(reused_by(5), 0);
}

}  // namespace
}  // namespace ferrule
