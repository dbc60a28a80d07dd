// In place of keys and values, a page holds for each token a hash of the text up to it. So does a recurrent state.
#include "generation/scheduler.h"

#include <gtest/gtest.h>

#include <cstring>
#include <list>
#include <random>

namespace ferrule {
namespace {

constexpr int64_t kTokensOfAPage = 4;
constexpr size_t kBytesOfAPage = kTokensOfAPage * sizeof(int64_t);
constexpr int64_t kWindow = 6;

struct ModelKind {
  const char* name;
  bool sees_all = true;
  bool has_window = false;
  bool is_recurrent = false;
  bool has_encoder = false;

  KvCache::Sizes sizes(size_t pages) const {
    return {kTokensOfAPage,
            sees_all ? kBytesOfAPage : 0,
            has_window ? kBytesOfAPage : 0,
            is_recurrent ? 2 * kBytesOfAPage : 0,
            pages * kBytesOfAPage,
            pages * kBytesOfAPage};
  }
};

int64_t number_in(const KvCache::Tensors& tensors) { return tensors.empty() ? 0 : tensors[0].values<int64_t>()[0]; }

// Checks what the cache holds and appends the piece's tokens. After a whole text, and after each right guess, it
// chooses a 1.
void run_piece(Scheduler& scheduler, const ModelKind& kind, const Scheduler::Piece& piece) {
  std::vector<int64_t>& tokens = piece.sequence->tokens;
  int64_t hash = number_in(piece.encoded);
  ASSERT_EQ(hash, kind.has_encoder ? piece.sequence->encoder_words[0] : 0);
  const int64_t end = piece.past + std::ssize(piece.tokens);
  for (int64_t position = 0; position < end; ++position) {
    if (kind.is_recurrent && position == piece.past) {
      ASSERT_EQ(number_in(piece.state), position == 0 ? 0 : hash);
    }
    const bool is_new = position >= piece.past;
    hash = (hash * 31 + (is_new ? piece.tokens[position - piece.past] : tokens[position]) + 1) % 1000000007;
    const auto visit = [&](std::span<std::byte* const> pages) {
      std::byte* const slot = pages[position / kTokensOfAPage] + position % kTokensOfAPage * sizeof(hash);
      if (is_new) std::memcpy(slot, &hash, sizeof(hash));
      ASSERT_EQ(std::memcmp(slot, &hash, sizeof(hash)), 0) << "position " << position;
    };
    if (kind.sees_all) visit(piece.pages);
    if (kind.has_window && position > piece.past - kWindow) visit(piece.window_pages);
  }
  const std::span<const int64_t> read = std::span(piece.tokens).last(piece.wanted_logits);
  for (size_t i = 0; i < read.size() && read[i] == tokens.back(); ++i) tokens.push_back(1);
  scheduler.finish(piece, end - std::max<int64_t>(piece.wanted_logits, 1) + 1 - kWindow,
                   kind.is_recurrent ? KvCache::Tensors{Tensor::scalar(hash)} : KvCache::Tensors());
}

// Returns the past of the first piece.
int64_t run_alone(Scheduler& scheduler, const ModelKind& kind, std::vector<int64_t> tokens, int64_t new_tokens = 1) {
  Sequence sequence{std::move(tokens)};
  scheduler.add(sequence);
  const int64_t before = scheduler.reused_tokens();
  for (const size_t length = sequence.tokens.size() + new_tokens; sequence.tokens.size() < length;)
    run_piece(scheduler, kind, scheduler.plan().pieces.at(0));
  scheduler.remove(sequence);
  return scheduler.reused_tokens() - before;
}

class SchedulerTraffic : public testing::TestWithParam<ModelKind> {};

TEST_P(SchedulerTraffic, EachTextReadsItsOwnPast) {
  constexpr size_t kLongest = 30;
  const ModelKind& kind = GetParam();
  const KvCache::Sizes sizes = kind.sizes(kind.sees_all && kind.has_window ? 19 : 14);
  const std::vector<int64_t> encoder_inputs[] = {{1}, {2, 0}, {3, 0, 0, 0, 0, 0}};
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  Scheduler scheduler(sizes, {});
  std::list<Sequence> live;
  int64_t whole_texts = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    if (live.size() < 6) {
      const Sequence* const parent = !live.empty() && random() % 4 == 0 ? &live.front() : nullptr;
      Sequence fresh{std::vector<int64_t>(1 + random() % 20)};
      for (int64_t& token : fresh.tokens) token = random() % 8 == 0 ? 1 : 0;
      if (kind.has_encoder) fresh.encoder_words = encoder_inputs[random() % 3];
      scheduler.add(live.emplace_back(parent ? Sequence{parent->tokens, {}, parent->encoder_words} : fresh), parent);
    }
    for (Sequence& sequence : live) {
      sequence.is_paused = random() % 5 == 0;
      sequence.guesses.assign(random() % 3, static_cast<int64_t>(random() % 2));
    }
    const Scheduler::Step step = scheduler.plan();
    ASSERT_TRUE(step.too_long.empty());
    ASSERT_EQ(step.is_idle(), std::ranges::all_of(live, &Sequence::is_paused));
    for (const Scheduler::Piece& piece : step.pieces) ASSERT_NO_FATAL_FAILURE(run_piece(scheduler, kind, piece));
    if (step.to_encode) scheduler.finish_encoding(*step.to_encode, {Tensor::scalar(step.to_encode->encoder_words[0])});
    ASSERT_LE(scheduler.cache().bytes_held(), sizes.limit);
    live.remove_if([&](Sequence& sequence) {
      whole_texts += sequence.tokens.size() >= kLongest ? 1 : 0;
      const bool ends = sequence.tokens.size() >= kLongest || random() % 20 == 0;
      if (ends) scheduler.remove(sequence);
      return ends;
    });
  }
  for (Sequence& sequence : live) scheduler.remove(sequence);
  EXPECT_EQ(scheduler.cache().bytes_in_use(), 0);
  EXPECT_GT(whole_texts, 50);
  EXPECT_GT(scheduler.reused_tokens(), 0);
  EXPECT_GT(scheduler.preemptions(), 0);
}

INSTANTIATE_TEST_SUITE_P(Scheduler, SchedulerTraffic,
                         testing::Values(ModelKind{"plain"}, ModelKind{"windows", false, true},
                                         ModelKind{"some_windows", true, true},
                                         ModelKind{"recurrent", true, false, true},
                                         ModelKind{"encoder", true, false, false, true},
                                         ModelKind{"everything", true, true, true, true}),
                         [](const auto& each) { return each.param.name; });

TEST(Scheduler, TheLeastRecentlyUsedPagesGoFirst) {
  const ModelKind kind{};
  Scheduler scheduler(kind.sizes(5), {});
  const auto reused_by = [&](int64_t token) {
    return run_alone(scheduler, kind, std::vector(2 * kTokensOfAPage, token));
  };
  for (const int64_t token : {5, 6, 7, 8}) EXPECT_EQ(reused_by(token), 0);
  EXPECT_EQ(reused_by(8), 2 * kTokensOfAPage - 1);
  EXPECT_EQ(reused_by(5), 0);
}

TEST(Scheduler, AStepHasABoundedNumberOfLogits) {
  Scheduler scheduler(ModelKind{}.sizes(100000), {});
  std::vector<Sequence> sequences(1000, Sequence{{1}, std::vector<int64_t>(20)});
  for (Sequence& sequence : sequences) scheduler.add(sequence);
  int64_t rows = 0;
  for (const Scheduler::Piece& piece : scheduler.plan().pieces) rows += piece.wanted_logits;
  EXPECT_EQ(rows, 256 + 128);
  for (Sequence& sequence : sequences) scheduler.remove(sequence);
}

TEST(Scheduler, ATextGoesOnAfterTheStartOfItsWindowHasBeenEvicted) {
  const ModelKind kind{.name = "", .has_window = true};
  Scheduler scheduler(kind.sizes(16), {});
  run_alone(scheduler, kind, {1}, 39);
  EXPECT_EQ(run_alone(scheduler, kind, std::vector<int64_t>(41, 1)), 39);
  EXPECT_EQ(run_alone(scheduler, kind, std::vector<int64_t>(7, 1)), 0);
  EXPECT_EQ(run_alone(scheduler, kind, std::vector<int64_t>(7, 1)), 6);
}

TEST(Scheduler, ARecurrentStateIsReusedFromSnapshotsAlone) {
  const ModelKind kind{.name = "", .is_recurrent = true};
  Scheduler scheduler(kind.sizes(100), {});
  const auto reused_by = [&](size_t ones, int64_t other, size_t length) {
    std::vector<int64_t> tokens(ones, 1);
    tokens.resize(length, other);
    return run_alone(scheduler, kind, tokens);
  };
  EXPECT_EQ(reused_by(22, 0, 22), 0);
  EXPECT_EQ(reused_by(21, 2, 23), 20) << "the last page of a prompt";
  EXPECT_EQ(reused_by(22, 3, 30), 22) << "the end of a text";
  EXPECT_EQ(reused_by(9, 4, 30), 0);
  EXPECT_EQ(reused_by(9, 5, 30), 8) << "where two texts have parted";
}

}  // namespace
}  // namespace ferrule
