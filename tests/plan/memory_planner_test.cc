#include "plan/memory_planner.h"

#include <gtest/gtest.h>

#include <random>

namespace ferrule {
namespace {

TEST(MemoryPlanner, LifetimesThatMeetShareNoMemory) {
  std::mt19937 random(1);
  std::vector<Lifetime> lifetimes(3000);
  for (Lifetime& lifetime : lifetimes) {
    const auto first = static_cast<int>(random() % 1000);
    // A few last so long that they are placed apart from the rest.
    const auto length = static_cast<int>(random() % (random() % 50 == 0 ? 700 : 12));
    lifetime = {static_cast<int64_t>(1 + random() % 5000), first, first + length};
  }
  std::ranges::sort(lifetimes, {}, &Lifetime::first);
  const std::vector<int64_t> offsets = place_lifetimes(lifetimes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    EXPECT_EQ(offsets[i] % kBufferAlignment, 0);
    for (size_t j = 0; j < i; ++j) {
      const bool meet = lifetimes[i].first <= lifetimes[j].last && lifetimes[j].first <= lifetimes[i].last;
      const bool overlap = offsets[i] < offsets[j] + lifetimes[j].bytes && offsets[j] < offsets[i] + lifetimes[i].bytes;
      ASSERT_FALSE(meet && overlap) << i << " and " << j;
    }
  }
}

// Each step reads the buffer before it. The first and the last buffer belong to the caller.
StepList chain(int length, bool in_place) {
  StepList list;
  for (int i = 0; i <= length; ++i) list.add_buffer(DataType::kFloat32, {256}, {0}, i > 0 && i < length);
  for (int i = 0; i < length; ++i) {
    Step& step = list.steps.emplace_back();
    step.reads = {i};
    step.writes = {i + 1};
    if (in_place) step.overwritable = {i};
    step.run = [](const Frame&) {};
  }
  return list;
}

TEST(MemoryPlanner, AChainNeedsTwoBuffersOrOneInPlace) {
  StepList apart = chain(10, false);
  StepList in_place = chain(10, true);
  EXPECT_EQ(plan_arena(apart).arenas[0].bytes, 2048);
  EXPECT_EQ(plan_arena(in_place).arenas[0].bytes, 1024);
}

TEST(MemoryPlanner, WhatIsReadLaterIsNotOverwritten) {
  StepList list = chain(4, true);
  list.steps.back().reads.push_back(1);
  const ArenaLayout layout = plan_arena(list);
  EXPECT_NE(layout.places[0].offset, layout.places[1].offset);
  EXPECT_EQ(layout.places[1].offset, layout.places[2].offset);
}

TEST(MemoryPlanner, StepsThatNoOutputNeedsAreDropped) {
  StepList list = chain(4, false);
  list.buffers[4].is_temporary = true;
  list.buffers[2].is_temporary = false;
  plan_arena(list);
  EXPECT_EQ(list.steps.size(), 2);
}

}  // namespace
}  // namespace ferrule
