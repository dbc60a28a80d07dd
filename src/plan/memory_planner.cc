#include "plan/memory_planner.h"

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

// A step waits for the earlier ones that write what it uses, or that read what it writes.
void gather_into_waves(StepList& list) {
  std::vector<int> written_until(list.buffers.size());
  std::vector<int> used_until(list.buffers.size());
  for (Step& step : list.steps) {
    step.wave = 0;
    for (const int id : step.reads) step.wave = std::max(step.wave, written_until[id]);
    for (const int id : step.writes) step.wave = std::max(step.wave, used_until[id]);
    for (const int id : step.reads) used_until[id] = std::max(used_until[id], step.wave + 1);
    for (const int id : step.writes) used_until[id] = written_until[id] = step.wave + 1;
  }
  std::ranges::stable_sort(list.steps, {}, &Step::wave);
}

// The lifetime of each temporary buffer. One that overwrites another continues that one's lifetime.
class Lifetimes {
 public:
  static constexpr int kNone = -1;

  Lifetimes(const StepList& list, bool in_waves)
      : list_(list), uses_(list.buffers.size()), lifetime_of_(list.buffers.size(), kNone) {
    for (const Step& step : list.steps) {
      for (const int id : step.reads) note_use(uses_[id], step);
      for (const int id : step.writes) note_use(uses_[id], step);
    }
    for (const Step& step : list.steps) {
      for (const int id : step.writes) {
        if (list.buffers[id].is_temporary && lifetime_of_[id] == kNone) begin(id, step, in_waves);
      }
    }
  }

  const std::vector<Lifetime>& all() const { return lifetimes_; }
  /// kNone for a buffer that no step writes.
  int of(size_t buffer) const { return lifetime_of_[buffer]; }

 private:
  struct Uses {
    const Step* last = nullptr;
    int wave_before = -1;         // Of the last use by another step.
    int wave_of_other_node = -1;  // Of the last use by a step of another node.
  };

  static void note_use(Uses& uses, const Step& step) {
    if (uses.last && uses.last != &step) uses.wave_before = uses.last->wave;
    if (uses.last && uses.last->origin != step.origin) uses.wave_of_other_node = uses.last->wave;
    uses.last = &step;
  }

  int spent_lifetime(int id, const Step& step, bool in_waves) const {
    for (const int other : step.overwritable) {
      const Uses& uses = uses_[other];
      if (id == step.writes[0] && uses.last == &step && uses.wave_before < step.wave && lifetime_of_[other] != kNone)
        return lifetime_of_[other];
    }
    const int replaced = in_waves ? -1 : list_.buffers[id].replaces_in_pieces;
    if (replaced < 0 || uses_[replaced].last == nullptr) return kNone;
    const bool is_spent = uses_[replaced].last->origin == step.origin && uses_[replaced].wave_of_other_node < step.wave;
    return is_spent ? lifetime_of_[replaced] : kNone;
  }

  void begin(int id, const Step& step, bool in_waves) {
    lifetime_of_[id] = spent_lifetime(id, step, in_waves);
    if (lifetime_of_[id] == kNone) {
      lifetime_of_[id] = static_cast<int>(lifetimes_.size());
      lifetimes_.push_back({.first = step.wave, .device = list_.buffers[id].device});
    }
    Lifetime& lifetime = lifetimes_[lifetime_of_[id]];
    lifetime.bytes = std::max(lifetime.bytes, list_.buffers[id].bytes);
    lifetime.last = std::max(lifetime.last, uses_[id].last->wave);
  }

  const StepList& list_;
  std::vector<Uses> uses_;
  std::vector<int> lifetime_of_;
  std::vector<Lifetime> lifetimes_;
};

// Where the smallest gap between some ranges begins that holds `bytes`. If none does, that is where they end.
int64_t smallest_gap(std::span<std::pair<int64_t, int64_t>> taken, int64_t bytes) {
  std::ranges::sort(taken);
  int64_t free_from = 0;
  int64_t smallest = INT64_MAX;
  std::optional<int64_t> best;
  for (const auto& [begin, end] : taken) {
    if (const int64_t gap = begin - free_from; gap >= bytes && gap < smallest) {
      smallest = gap;
      best = free_from;
    }
    free_from = std::max(free_from, end);
  }
  return best.value_or(free_from);
}

ArenaLayout::Arena& arena_on(Device device, SmallVector<ArenaLayout::Arena, 2>& arenas) {
  if (std::ranges::count(arenas, device, &ArenaLayout::Arena::device) == 0) arenas.push_back({device});
  return *std::ranges::find(arenas, device, &ArenaLayout::Arena::device);
}

}  // namespace

std::vector<int64_t> place_lifetimes(std::span<const Lifetime> lifetimes) {
  // Searching for gaps among all others would take quadratic time. So a lifetime within which more than this many begin
  // gets memory of its own, and the rest have all their neighbours this near.
  constexpr size_t kReach = 1024;
  const size_t count = lifetimes.size();
  std::vector<size_t> by_size(count);
  std::iota(by_size.begin(), by_size.end(), 0);
  const auto is_long = [&](size_t i) { return i + kReach < count && lifetimes[i + kReach].first <= lifetimes[i].last; };
  std::ranges::stable_sort(by_size, std::greater(), [&](size_t i) { return is_long(i) ? -1 : lifetimes[i].bytes; });

  std::vector<int64_t> offsets(count, -1);
  std::vector<std::pair<int64_t, int64_t>> taken;
  SmallVector<ArenaLayout::Arena, 2> arenas;
  for (const size_t index : by_size) {
    const Lifetime& lifetime = lifetimes[index];
    const int64_t bytes = aligned(lifetime.bytes);
    taken.clear();
    for (size_t i = index - std::min(index, kReach);
         !is_long(index) && i < count && lifetimes[i].first <= lifetime.last; ++i) {
      const Lifetime& other = lifetimes[i];
      if (other.last >= lifetime.first && offsets[i] >= 0 && other.device == lifetime.device)
        taken.emplace_back(offsets[i], offsets[i] + aligned(other.bytes));
    }
    int64_t& top = arena_on(lifetime.device, arenas).bytes;
    offsets[index] = is_long(index) ? top : smallest_gap(taken, bytes);
    top = std::max(top, checked_add(offsets[index], bytes));
  }
  return offsets;
}

ArenaLayout plan_arena(StepList& list, bool in_waves) {
  drop_unused_steps(list);
  for (int index = 0; index < std::ssize(list.steps); ++index) list.steps[index].wave = index;
  in_waves = in_waves && std::ranges::all_of(list.steps, &Device::is_cpu, &Step::device);
  if (in_waves) gather_into_waves(list);

  ArenaLayout layout;
  for (int first = 0, index = 0; index < std::ssize(list.steps); ++index) {
    if (list.steps[index].wave != list.steps[first].wave) first = index;
    layout.widest_wave = std::max(layout.widest_wave, index - first + 1);
  }
  const Lifetimes lifetimes(list, in_waves);
  const std::vector<int64_t> offsets = place_lifetimes(lifetimes.all());
  for (int id = 0; id < std::ssize(list.buffers); ++id) {
    const StepList::BufferInfo& buffer = list.buffers[id];
    if (!buffer.is_temporary) continue;
    // A buffer that no step writes has no elements or no readers, and any address serves it.
    if (lifetimes.of(id) == Lifetimes::kNone) {
      layout.places.push_back({id, 0, 0});
      continue;
    }
    ArenaLayout::Arena& arena = arena_on(buffer.device, layout.arenas);
    const int64_t offset = offsets[lifetimes.of(id)];
    layout.places.push_back({id, static_cast<int>(&arena - layout.arenas.data()), offset});
    arena.bytes = std::max(arena.bytes, offset + aligned(buffer.bytes));
  }
  return layout;
}

}  // namespace ferrule
