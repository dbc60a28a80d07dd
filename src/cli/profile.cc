#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "cli/commands.h"
#include "cli/denormals.h"
#include "cli/made_up_inputs.h"
#include "cli/print.h"
#include "cli/stopwatch.h"
#include "core/os/cpu_info.h"
#include "core/os/files.h"
#include "core/task_tally.h"
#include "cpu/common/machine_limits.h"

namespace ferrule::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Trace = std::vector<ProfileEvent>;

double in_seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

struct Row {
  std::string kernel;
  std::string node;
  std::vector<size_t> steps{};
  int64_t tasks = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

std::string kernel_name(const ProfileEvent& event) {
  return event.kernel == "reference" ? event.op_type + " (reference)" : event.kernel;
}

// The last of the runs, with each step at the median of its times in those that took the same steps.
Trace typical_run(const Engine& engine, ExecutionContext& context, const BenchOptions& options) {
  constexpr size_t kMostRunsKept = 1000;
  const auto timed_run = [&] {
    context.run();
    return engine.take_profile().events;
  };
  for (int64_t i = 0; i <= options.warmup; ++i) timed_run();
  std::vector<Trace> runs;
  int64_t count = 0;
  const Stopwatch measuring;
  do {
    runs.size() < kMostRunsKept ? runs.emplace_back(timed_run()) : runs[count % kMostRunsKept] = timed_run();
  } while (++count < options.runs.value_or(0) || (!options.runs && measuring.seconds() < options.seconds));

  Trace typical = runs.back();
  std::erase_if(runs, [&](const Trace& run) {
    return !std::ranges::equal(run, typical, {}, &ProfileEvent::node, &ProfileEvent::node);
  });
  for (size_t step = 0; step < typical.size(); ++step) {
    std::vector<Clock::duration> times;
    times.reserve(runs.size());
    for (const Trace& run : runs) times.push_back(run[step].duration);
    std::ranges::nth_element(times, times.begin() + std::ssize(times) / 2);
    typical[step].duration = times[times.size() / 2];
  }
  return typical;
}

struct ProfiledModel {
  ProfiledModel(const CommonOptions& common, const BenchOptions& runs, int threads)
      : engine([&] {
          Options options = common.engine;
          options.profiling = true;
          options.threads = threads;
          return Engine::from_file(common.model, options);
        }()),
        context(engine) {
    for (const auto& [name, value] : complete_inputs(engine, runs.inputs, runs.dimensions))
      context.set_input(name, value);
  }

  Engine engine;
  ExecutionContext context;
};

// A step's node and kernel, and how many steps before it have both.
using StepName = std::tuple<std::string, std::string, int>;

std::vector<StepName> step_names(const Trace& trace) {
  std::vector<StepName> names;
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const ProfileEvent& event : trace)
    names.emplace_back(event.node, event.kernel, counts[{event.node, event.kernel}]++);
  return names;
}

// A run on cores that lose nothing to their caches, to memory or to waking.
struct SimulatedRun {
  SimulatedRun(const CommonOptions& common, const BenchOptions& runs, int cores) {
    ProfiledModel model(common, runs, cores);
    const SimulatedCores simulation;
    const Trace trace = typical_run(model.engine, model.context, runs);
    for (size_t i = 0; const StepName& name : step_names(trace)) {
      seconds += in_seconds(trace[i].duration);
      steps[name] = trace[i++];
    }
  }

  std::map<StepName, ProfileEvent> steps;
  double seconds = 0;
};

class Scaling {
 public:
  Scaling(const CommonOptions& common, const BenchOptions& runs, int cores, const Trace& real)
      : names_(step_names(real)), on_one_(common, runs, 1), on_many_(common, runs, cores) {}

  double speedup() const { return on_one_.seconds / std::max(on_many_.seconds, 1e-9); }

  // They are null if any of the row's steps is another at one of the numbers of threads.
  Json figures_of(const Row& row) const {
    double before = 0;
    double after = 0;
    int64_t tasks = 0;
    for (const size_t step : row.steps) {
      const auto one = on_one_.steps.find(names_[step]);
      const auto many = on_many_.steps.find(names_[step]);
      if (one == on_one_.steps.end() || many == on_many_.steps.end()) return {{"tasks", nullptr}, {"speedup", nullptr}};
      before += in_seconds(one->second.duration);
      after += in_seconds(many->second.duration);
      tasks += many->second.tasks;
    }
    return {{"tasks", tasks}, {"speedup", before / std::max(after, 1e-9)}};
  }

 private:
  std::vector<StepName> names_;
  SimulatedRun on_one_;
  SimulatedRun on_many_;
};

std::vector<Row> rows_of(const Trace& trace, bool by_node) {
  std::vector<Row> rows;
  std::map<std::string, size_t> row_of_kernel;
  for (size_t step = 0; const ProfileEvent& event : trace) {
    const std::string kernel = kernel_name(event);
    const size_t index = by_node ? rows.size() : row_of_kernel.try_emplace(kernel, rows.size()).first->second;
    if (index == rows.size()) rows.push_back({kernel, by_node ? event.node : ""});
    Row& row = rows[index];
    row.steps.push_back(step++);
    row.seconds += in_seconds(event.duration);
    row.tasks += event.tasks;
    row.flops += event.flops;
    row.bytes += event.bytes;
  }
  if (!by_node) std::ranges::sort(rows, std::greater(), &Row::seconds);
  return rows;
}

void print_profile(const Json& report) {
  const auto number = [](const Json& object, const char* key) { return object[key].get<double>(); };
  print_line("{:.3f} ms in kernels. The limits of {} threads here are {:.0f} GFLOP/s, and {:.1f} GB/s from memory.",
             number(report, "total_ms"), number(report, "threads"), number(report, "peak_gflops"),
             number(report, "peak_gbps"));
  const auto cell = [](std::string_view pattern, const Json& value) {
    return value.is_null() ? "-" : format_text(pattern, value.get<double>());
  };
  const bool has_speedups = report.contains("cores");
  if (has_speedups)
    print_line("Its tasks allow {} cores to be {:.1f} times as fast as one.", number(report, "cores"),
               number(report, "speedup"));
  print_line("{:<30} {:>5} {:>9} {:>6} {:>8} {:>7} {:>8} {:>6}{}", "kernel", "calls", "ms", "share", "GFLOP/s", "GB/s",
             "of limit", "tasks", has_speedups ? " speed-up" : "");
  for (const Json& row : report["kernels"]) {
    print_line("{:<30} {:>5} {:>9.3f} {:>5.1f}% {:>8.1f} {:>7.1f} {:>7.0f}% {:>6}{}  {}",
               row["kernel"].get<std::string>(), number(row, "calls"), number(row, "ms"), 100 * number(row, "share"),
               number(row, "gflops"), number(row, "gbps"), 100 * number(row, "share_of_limit"),
               cell("{:.0f}", row["tasks"]), has_speedups ? format_text(" {:>8}", cell("{:.1f}", row["speedup"])) : "",
               row.value("node", ""));
  }
  if (report.contains("denormals")) print_denormals(report["denormals"]);
}

}  // namespace

int profile(const CommonOptions& common, const ProfileOptions& options) {
  ProfiledModel model(common, options.runs, common.engine.threads);
  auto& [engine, context] = model;
  const Trace trace = typical_run(engine, context, options.runs);
  if (!options.trace_file.empty()) {
    context.run();
    write_file(options.trace_file, engine.take_profile().chrome_trace());
  }

  std::optional<Scaling> scaling;
  if (options.cores) scaling.emplace(common, options.runs, *options.cores, trace);

  const Threads threads(common.engine.threads);
  const cpu::MachineLimits limits = cpu::measure_limits({cpu::simd_kernels(selected_isa()), threads});
  double total = 0;
  for (const ProfileEvent& event : trace) total += in_seconds(event.duration);
  Json kernels = Json::array();
  for (const Row& row : rows_of(trace, options.by_node)) {
    const double seconds = std::max(row.seconds, 1e-9);
    // Data that comes from a cache can pass the memory's limit. Arithmetic, where there is any, is then the measure.
    const double of_memory = row.bytes / seconds / limits.memory_bytes;
    const double of_arithmetic = row.flops / seconds / limits.flops;
    Json& entry = kernels.emplace_back(
        Json{{"kernel", row.kernel},
             {"calls", row.steps.size()},
             {"tasks", row.tasks},
             {"ms", 1e3 * row.seconds},
             {"share", row.seconds / std::max(total, 1e-9)},
             {"gflops", row.flops / seconds / 1e9},
             {"gbps", row.bytes / seconds / 1e9},
             {"share_of_limit", row.flops > 0 && of_memory > 1 ? of_arithmetic : std::max(of_memory, of_arithmetic)}});
    if (scaling) entry.update(scaling->figures_of(row));
    if (options.by_node) entry["node"] = row.node;
  }
  Json report{{"threads", threads.width()},
              {"peak_gflops", limits.flops / 1e9},
              {"peak_gbps", limits.memory_bytes / 1e9},
              {"total_ms", 1e3 * total},
              {"kernels", kernels}};
  if (scaling) report.update({{"cores", *options.cores}, {"speedup", scaling->speedup()}});
  if (const Json denormals = find_denormals(common, context); !denormals.is_null()) report["denormals"] = denormals;
  common.json ? print_json(report) : print_profile(report);
  return 0;
}

}  // namespace ferrule::cli
