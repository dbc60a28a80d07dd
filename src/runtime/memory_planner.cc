#include "runtime/memory_planner.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace ferrule {
namespace {

int64_t aligned(int64_t bytes) {
  return checked_add(bytes, kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

void drop_unused_steps(StepList& list) {
  std::vector<bool> is_read(list.buffers.size());
  for (Step& step : std::views::reverse(list.steps)) {
    if (std::ranges::none_of(step.writes, [&](int id) { return is_read[id] || !list.buffers[id].is_temporary; })) {
      step.run = nullptr;
      continue;
    }
    for (const int id : step.reads) is_read[id] = true;
  }
  std::erase_if(list.steps, [](const Step& step) { return !step.run; });
}

}  // namespace

std::vector<int64_t> place_lifetimes(std::span<const Lifetime> lifetimes) {
  std::vector<size_t> by_size(lifetimes.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });

  struct Placed {
    int64_t begin;
    int64_t end;
    int first;
    int last;
  };
  std::vector<Placed> placed;  // By offset.
  std::vector<int64_t> offsets(lifetimes.size());
  for (const size_t index : by_size) {
    const Lifetime& lifetime = lifetimes[index];
    const int64_t bytes = aligned(lifetime.bytes);
    int64_t free_from = 0;
    int64_t smallest_gap = INT64_MAX;
    std::optional<int64_t> best;
    for (const Placed& other : placed) {
      if (other.last < lifetime.first || other.first > lifetime.last) continue;
      if (const int64_t gap = other.begin - free_from; gap >= bytes && gap < smallest_gap) {
        smallest_gap = gap;
        best = free_from;
      }
      free_from = std::max(free_from, other.end);
    }
    const int64_t offset = offsets[index] = best.value_or(free_from);
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::begin),
                  {offset, checked_add(offset, bytes), lifetime.first, lifetime.last});
  }
  return offsets;
}

ArenaLayout plan_arena(StepList& list) {
  drop_unused_steps(list);
  std::vector<int> last_use(list.buffers.size());
  for (int index = 0; index < std::ssize(list.steps); ++index) {
    for (const int id : list.steps[index].reads) last_use[id] = index;
    for (const int id : list.steps[index].writes) last_use[id] = index;
  }

  // A buffer that overwrites another continues that one's lifetime.
  constexpr int kNone = -1;
  std::vector<int> lifetime_of(list.buffers.size(), kNone);
  std::vector<Lifetime> lifetimes;
  for (int index = 0; index < std::ssize(list.steps); ++index) {
    const Step& step = list.steps[index];
    const auto* const spent = std::ranges::find_if(
        step.overwritable, [&](int id) { return lifetime_of[id] != kNone && last_use[id] == index; });
    for (const int id : step.writes) {
      if (!list.buffers[id].is_temporary || lifetime_of[id] != kNone) continue;
      if (id == step.writes[0] && spent != step.overwritable.end()) {
        lifetime_of[id] = lifetime_of[*spent];
      } else {
        lifetime_of[id] = static_cast<int>(lifetimes.size());
        lifetimes.push_back({.first = index});
      }
      Lifetime& lifetime = lifetimes[lifetime_of[id]];
      lifetime.bytes = std::max(lifetime.bytes, list.buffers[id].bytes);
      lifetime.last = last_use[id];
    }
  }

  const std::vector<int64_t> offsets = place_lifetimes(lifetimes);
  ArenaLayout layout;
  for (size_t id = 0; id < list.buffers.size(); ++id) {
    // A temporary buffer that no step writes has no elements, and any address serves it.
    const int64_t unwritten = list.buffers[id].is_temporary ? 0 : ArenaLayout::kNotInArena;
    layout.offsets.push_back(lifetime_of[id] == kNone ? unwritten : offsets[lifetime_of[id]]);
  }
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    layout.bytes = std::max(layout.bytes, offsets[i] + aligned(lifetimes[i].bytes));
  }
  return layout;
}

}  // namespace ferrule
