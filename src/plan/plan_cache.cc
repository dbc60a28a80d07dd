#include "plan/plan_cache.h"

#include <algorithm>
#include <bit>

#include "core/hash.h"

namespace ferrule {
namespace {

size_t hash_of_inputs(const Stage& stage, std::span<const Value> values) {
  size_t hash = std::hash<const Stage*>()(&stage);
  const auto mix_in = [&](const void* data, size_t bytes) {
    hash = std::rotl(hash, 7) ^ hash_of({static_cast<const char*>(data), bytes});
  };
  for (const Stage::Input& input : stage.inputs) {
    const Tensor& tensor = values[input.slot].tensor();
    mix_in(tensor.shape().data(), tensor.shape().size() * sizeof(int64_t));
    if (input.is_shape_tensor) mix_in(tensor.data(), tensor.byte_size());
  }
  return hash;
}

}  // namespace

std::shared_ptr<const PlanCache::Schedule> PlanCache::schedule_for(const Program& program,
                                                                   std::span<const SlotId> wanted,
                                                                   std::span<const SlotId> on_host) {
  const std::pair key(
      &program, std::array{std::vector(wanted.begin(), wanted.end()), std::vector(on_host.begin(), on_host.end())});
  {
    const std::scoped_lock lock(mutex_);
    const auto found = schedules_.find(key);
    if (auto known = found == schedules_.end() ? nullptr : found->second.lock()) return known;
  }
  auto made = std::make_shared<const Schedule>(make_schedule(program, wanted, on_host));
  const std::scoped_lock lock(mutex_);
  // Callers may select any of very many sets of outputs, but only this program's entries can pile up.
  for (auto entry = schedules_.lower_bound({&program, {}});
       entry != schedules_.end() && entry->first.first == &program;)
    entry = entry->second.expired() ? schedules_.erase(entry) : std::next(entry);
  std::weak_ptr<const Schedule>& shared = schedules_[key];
  if (auto known = shared.lock()) return known;
  shared = made;
  return made;
}

std::shared_ptr<const Plan> PlanCache::find(const Stage& stage, size_t hash, std::span<const Value> values) {
  for (auto [candidate, end] = by_hash_.equal_range(hash); candidate != end; ++candidate) {
    const Entries::iterator entry = candidate->second;
    if (entry->stage != &stage || !entry->plan->fits(values)) continue;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->plan;
  }
  return nullptr;
}

void PlanCache::evict_beyond(size_t bytes, Entries& evicted) {
  while (kept_bytes_ > bytes) {
    const auto oldest = std::prev(entries_.end());
    const auto [first, last] = by_hash_.equal_range(oldest->hash);
    by_hash_.erase(std::find_if(first, last, [&](const auto& each) { return each.second == oldest; }));
    kept_bytes_ -= oldest->bytes;
    evicted.splice(evicted.end(), entries_, oldest);
  }
}

// Plans are bound and destroyed without the lock. Two threads may then bind the same one, and the first to end wins.
std::shared_ptr<const Plan> PlanCache::plan_for(const std::shared_ptr<const Schedule>& schedule, size_t stage,
                                                std::span<const Value> values, FunctionRef<Plan()> bind) {
  const Stage& segment = (*schedule)[stage];
  const size_t hash = hash_of_inputs(segment, values);
  {
    const std::scoped_lock lock(mutex_);
    if (auto known = find(segment, hash, values)) return known;
  }
  auto bound = std::make_unique<const Plan>(bind());
  const size_t bytes = bound->byte_size();
  live_bytes_ += bytes;
  std::shared_ptr<const Plan> plan(bound.release(), [this, bytes](const Plan* unused) {
    delete unused;
    live_bytes_ -= bytes;
  });
  if (bytes > capacity_) return plan;
  Entries added{{plan, schedule, &segment, hash, bytes}};
  Entries evicted;
  const std::scoped_lock lock(mutex_);
  if (auto known = find(segment, hash, values)) return known;
  by_hash_.emplace(hash, added.begin());
  entries_.splice(entries_.begin(), added);
  kept_bytes_ += bytes;
  evict_beyond(capacity_, evicted);
  return plan;
}

void PlanCache::add(Holder& holder) {
  const std::scoped_lock lock(mutex_);
  holders_.push_back(&holder);
}

void PlanCache::remove(Holder& holder) {
  const std::scoped_lock lock(mutex_);
  std::erase(holders_, &holder);
}

void PlanCache::trim() {
  Entries evicted;
  const std::scoped_lock lock(mutex_);
  evict_beyond(0, evicted);
  for (Holder* holder : holders_) holder->drop_plans_if_idle();
}

}  // namespace ferrule
