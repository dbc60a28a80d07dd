#include "plan/profiler.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "io/json.h"
#include "ops/fused/fused.h"

namespace ferrule {

constexpr size_t kMostEvents = size_t{1} << 19;

void Profiler::record(const Step& step, int64_t run, const Mark& start) {
  const Mark end = Mark::now();
  const Clock::duration duration = end.time - start.time - (end.tally.overlap - start.tally.overlap);
  const std::scoped_lock lock(mutex_);
  records_.push_back({step.origin, step.kernel, step.device, run, std::this_thread::get_id(), start.time, duration,
                      step.flops, step.bytes, std::max<int64_t>(end.tally.tasks - start.tally.tasks, 1)});
  if (records_.size() <= kMostEvents) return;
  records_.pop_front();
  ++dropped_;
}

Profile Profiler::take() {
  std::unique_lock lock(mutex_);
  const std::deque<Record> records = std::exchange(records_, {});
  Profile profile{{}, std::exchange(dropped_, 0)};
  lock.unlock();
  std::map<std::thread::id, int> threads;
  for (const Record& record : records) {
    const int thread = threads.try_emplace(record.thread, threads.size()).first->second;
    profile.events.push_back({record.origin->name, operator_names(*record.origin), std::string(record.kernel),
                              record.device, record.run, thread, record.start - epoch_, record.duration, record.flops,
                              record.bytes, record.tasks});
  }
  return profile;
}

std::vector<NodeTime> Profile::by_node() const {
  std::vector<NodeTime> totals;
  std::map<std::pair<std::string_view, std::string_view>, size_t> positions;
  for (const ProfileEvent& event : events) {
    const auto [entry, is_new] = positions.try_emplace({event.node, event.op_type}, totals.size());
    if (is_new) totals.push_back({event.node, event.op_type});
    ++totals[entry->second].calls;
    totals[entry->second].duration += event.duration;
  }
  std::ranges::stable_sort(totals, std::greater(), &NodeTime::duration);
  return totals;
}

std::string Profile::chrome_trace() const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  Json list = Json::array();
  for (const ProfileEvent& event : events) {
    list.push_back({{"name", event.node.empty() ? event.op_type : event.node},
                    {"cat", event.kernel},
                    {"ph", "X"},
                    {"pid", 0},
                    {"tid", event.thread},
                    {"ts", Microseconds(event.start).count()},
                    {"dur", Microseconds(event.duration).count()},
                    {"args",
                     {{"op_type", event.op_type},
                      {"device", event.device.name()},
                      {"run", event.run},
                      {"flops", event.flops},
                      {"bytes", event.bytes},
                      {"tasks", event.tasks}}}});
  }
  return format_json({{"traceEvents", list}});
}

}  // namespace ferrule
