#include "plan/execute.h"

#include <algorithm>

namespace ferrule {
namespace {

void run_step(const Step& step, Frame frame, const RunResources& resources) {
  if (!step.device.is_cpu()) frame.queue = &resources.queue_of(step.device);
  const auto start = resources.profiler ? Profiler::Mark::now() : Profiler::Mark();
  try {
    step.run(frame);
    if (resources.profiler && frame.queue) frame.queue->synchronize();
  } catch (...) {
    rethrow_with_context(describe(*step.origin));
  }
  if (resources.profiler) resources.profiler->record(step, resources.run_number, start);
}

void run_stretch(const Plan& plan, size_t index, std::span<std::byte*> buffers, const std::byte* arena,
                 const Frame& frame, const RunResources& resources) {
  const Stretch& stretch = plan.stretches[index];
  const std::span<const Step> steps = std::span(plan.steps).subspan(stretch.first, stretch.count);
  auto& [by_stretch, exchanges] = *resources.recordings;
  by_stretch.resize(plan.stretches.size());
  exchanges.clear();
  for (const Stretch::Exchange& exchange : stretch.exchanges)
    exchanges.emplace_back(exchange).address = &buffers[exchange.buffer];
  frame.environment.threads.check_stop();
  resources.queue_of(steps.front().device)
      .run_repeatable({by_stretch[index], arena, exchanges, *resources.logger}, [&] {
        for (const Step& step : steps) run_step(step, frame, resources);
      });
}

}  // namespace

void execute(const Plan& plan, std::span<std::byte*> buffers, const RunResources& resources) {
  const Threads& threads = resources.environment_of(0).threads;
  const Threads together = threads.with_width(std::min(resources.most_steps_at_once, plan.arena.widest_wave));
  const size_t scratch_bytes = plan.scratch_stride * static_cast<size_t>(threads.width());
  SmallVector<std::byte*, 2> arenas;
  for (const auto& [device, bytes] : plan.arena.arenas)
    arenas.push_back(resources.arena_of(device, bytes + (device.is_cpu() ? scratch_bytes * together.width() : 0)));
  for (const auto& [buffer, arena, offset] : plan.arena.places) buffers[buffer] = arenas[arena] + offset;

  const auto frame_for = [&](int worker) {
    return Frame{buffers.data(), resources.environment_of(worker),
                 arenas[0] + plan.arena.arenas[0].bytes + worker * scratch_bytes, plan.scratch_stride};
  };
  const auto arena_on = [&](Device device) -> const std::byte* {
    for (size_t i = 0; i < arenas.size(); ++i) {
      if (plan.arena.arenas[i].device == device) return arenas[i];
    }
    return nullptr;
  };
  size_t stretch = resources.recordings && !resources.profiler ? 0 : plan.stretches.size();
  for (auto first = plan.steps.begin(); first != plan.steps.end();) {
    const auto limit = stretch < plan.stretches.size()
                           ? plan.steps.begin() + static_cast<ptrdiff_t>(plan.stretches[stretch].first)
                           : plan.steps.end();
    if (first == limit) {
      run_stretch(plan, stretch, buffers, arena_on(first->device), frame_for(0), resources);
      first += static_cast<ptrdiff_t>(plan.stretches[stretch++].count);
      continue;
    }
    const auto end = std::find_if(first + 1, limit, [&](const Step& step) { return step.wave != first->wave; });
    together.for_each(end - first,
                      [&](int64_t index, int worker) { run_step(first[index], frame_for(worker), resources); });
    first = end;
  }
}

}  // namespace ferrule
