#include "plan/stretches.h"

#include <map>

namespace ferrule {

std::vector<Stretch> find_stretches(const StepList& list) {
  std::vector<Stretch> stretches;
  std::vector<bool> is_written(list.buffers.size());
  std::map<int, size_t> positions;  // Among the exchanges of the last stretch.
  for (size_t index = 0; index < list.steps.size(); ++index) {
    const Step& step = list.steps[index];
    if (!step.device.is_cpu() && (index == 0 || list.steps[index - 1].device != step.device)) {
      stretches.push_back({.first = index});
      positions.clear();
    }
    const auto note = [&](int buffer, bool writes) {
      const StepList::BufferInfo& info = list.buffers[buffer];
      const bool stays = !info.device.is_cpu() && (info.is_temporary || info.constant.type() != DataType::kUndefined);
      if (step.device.is_cpu() || stays || info.bytes == 0) return;
      std::vector<Stretch::Exchange>& exchanges = stretches.back().exchanges;
      const auto [position, is_new] = positions.try_emplace(buffer, exchanges.size());
      // An earlier stretch may have written another part of it.
      const bool comes_in = !writes || is_written[buffer];
      if (is_new)
        exchanges.push_back(
            {{nullptr, static_cast<size_t>(info.bytes), info.device.is_cpu(), comes_in, false}, buffer});
      exchanges[position->second].goes_out |= writes;
    };
    for (const int buffer : step.reads) note(buffer, false);
    for (const int buffer : step.writes) {
      note(buffer, true);
      is_written[buffer] = true;
    }
    if (!step.device.is_cpu()) ++stretches.back().count;
  }
  std::erase_if(stretches, [](const Stretch& stretch) { return stretch.count < 2; });
  return stretches;
}

}  // namespace ferrule
