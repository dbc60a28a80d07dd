#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>

#include "core/function_ref.h"
#include "core/os/brief_mutex.h"
#include "plan/plan.h"

namespace ferrule {

/// The schedules and plans of an engine, which all its contexts share. Any thread may use it.
///
/// It keeps the plans that were used last, up to a number of bytes. A context also holds on to the last plan of each
/// stage, so a model whose plans are larger than that is still bound only once.
class PlanCache {
 public:
  /// Binding again is cheap, so this need only cover the shapes that come back often.
  static constexpr size_t kUsualCapacity = size_t{32} << 20;

  using Schedule = std::vector<Stage>;

  /// A context, which holds on to plans.
  class Holder {
   public:
    /// Must not wait for other threads.
    virtual void drop_plans_if_idle() = 0;

   protected:
    ~Holder() = default;
  };

  explicit PlanCache(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const Schedule> schedule_for(const Program& program, std::span<const SlotId> wanted,
                                               std::span<const SlotId> on_host);
  /// The plan of a stage for the inputs among `values`, which has every slot. `bind` makes it if there is none.
  std::shared_ptr<const Plan> plan_for(const std::shared_ptr<const Schedule>& schedule, size_t stage,
                                       std::span<const Value> values, FunctionRef<Plan()> bind);
  /// About what all plans take, wherever they are held.
  size_t bytes() const { return live_bytes_; }

  void add(Holder& holder);
  void remove(Holder& holder);
  /// Drops every plan that no running context holds.
  void trim();

 private:
  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::shared_ptr<const Schedule> schedule;  // It keeps the address of the stage from being used again.
    const Stage* stage;
    size_t hash;
    size_t bytes;
  };
  using Entries = std::list<Entry>;

  /// These two need the lock.
  std::shared_ptr<const Plan> find(const Stage& stage, size_t hash, std::span<const Value> values);
  void evict_beyond(size_t bytes, Entries& evicted);

  size_t capacity_;
  std::atomic<size_t> live_bytes_{0};
  BriefMutex mutex_;
  std::map<std::pair<const Program*, std::array<std::vector<SlotId>, 2>>, std::weak_ptr<const Schedule>> schedules_;
  Entries entries_;  // The one that was used last is first.
  std::unordered_multimap<size_t, Entries::iterator> by_hash_;
  size_t kept_bytes_ = 0;
  std::vector<Holder*> holders_;
};

}  // namespace ferrule
