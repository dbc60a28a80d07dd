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

// Runs the first steps as one stretch, if a device has several in a row, and returns their number.
size_t run_stretch_on_device(const Plan& plan, std::span<const Step> steps, const Frame& frame,
                             const RunResources& resources) {
  const Device device = steps.front().device;
  if (device.is_cpu() || resources.profiler || !resources.recordings) return 0;
  // The caller's memory may move from run to run. Steps that touch it stay out, so that the others can be repeated.
  const auto is_callers = [&](int buffer) {
    return std::ranges::count(plan.inputs, buffer, &Plan::Port::buffer) > 0 ||
           std::ranges::count(plan.outputs, buffer, &Plan::Port::buffer) > 0;
  };
  const auto ends_stretch = [&](const Step& step) {
    return step.device != device || step.is_transfer || std::ranges::any_of(step.reads, is_callers) ||
           std::ranges::any_of(step.writes, is_callers);
  };
  steps = steps.first(std::ranges::find_if(steps, ends_stretch) - steps.begin());
  if (steps.size() < 2) return 0;
  auto& [by_first_step, addresses] = *resources.recordings;
  addresses.clear();
  for (const Step& step : steps) {
    for (const SmallVector<int>* buffers : {&step.reads, &step.writes}) {
      for (const int buffer : *buffers) addresses.push_back(frame.buffers[buffer]);
    }
  }
  frame.environment.threads.check_stop();
  resources.queue_of(device).run_repeatable(by_first_step[steps.data()], addresses, [&] {
    for (const Step& step : steps) run_step(step, frame, resources);
  });
  return steps.size();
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
  for (auto first = plan.steps.begin(); first != plan.steps.end();) {
    if (const size_t count = run_stretch_on_device(plan, {first, plan.steps.end()}, frame_for(0), resources)) {
      first += static_cast<ptrdiff_t>(count);
      continue;
    }
    const auto end =
        std::find_if(first + 1, plan.steps.end(), [&](const Step& step) { return step.wave != first->wave; });
    together.for_each(end - first,
                      [&](int64_t index, int worker) { run_step(first[index], frame_for(worker), resources); });
    first = end;
  }
}

}  // namespace ferrule
