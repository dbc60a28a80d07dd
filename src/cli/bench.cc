#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/commands.h"
#include "cli/made_up_inputs.h"
#include "cli/print.h"
#include "cli/stopwatch.h"
#include "core/os/process.h"
#include "core/threads.h"
#include "ferrule/version.h"
#include "io/json.h"
#include "session/session_internals.h"

namespace ferrule::cli {
namespace {

Json summarize(std::vector<double> times) {
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const auto percentile = [&](double share) { return times[static_cast<size_t>(std::ceil(share * count)) - 1]; };
  return {{"min", times.front()},   {"p50", percentile(0.5)},
          {"p90", percentile(0.9)}, {"p99", percentile(0.99)},
          {"max", times.back()},    {"mean", std::accumulate(times.begin(), times.end(), 0.0) / count}};
}

void print_timings(const Json& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  for (const auto& [name, shape] : report["inputs"].items()) print_line("input      {} {}", name, format_json(shape));
  print_line("engine     {} threads, {}", number("threads"), report["instruction_set"].get<std::string>());
  print_line("start-up   {:.2f} ms to load, {:.2f} ms for the first run", number("load_ms"), number("first_run_ms"));
  const auto latency = [](const auto& entry) {
    return format_text("{} {:.4g}", entry.key(), entry.value().template get<double>());
  };
  print_line("latency    {} ms, over {} runs", join(report["latency_ms"].items(), ", ", latency), number("runs"));
  if (const Json& peak = report["peak_memory_bytes"]; !peak.is_null()) {
    print_line("memory     {:.1f} MB at the peak", megabytes(peak.get<int64_t>()));
  }
}

}  // namespace

int bench(const CommonOptions& common, const BenchOptions& options) {
  const Stopwatch loading;
  const Session session(common.model, common.engine);
  const double load_time = loading.milliseconds();
  const NamedValues inputs = complete_inputs(session.engine(), options.inputs, options.dimensions);
  const auto timed_run = [&] {
    const Stopwatch running;
    SessionInternals::run_to_host(session, inputs);
    return running.milliseconds();
  };

  const double first_run_time = timed_run();
  for (int64_t i = 0; i < options.warmup; ++i) timed_run();
  // Read before the list of times has grown, which for a quick model is larger than all else.
  const std::optional<int64_t> peak = peak_resident_bytes();
  std::vector<double> times;
  const Stopwatch measuring;
  do {
    times.push_back(timed_run());
  } while (options.runs ? std::ssize(times) < *options.runs : measuring.seconds() < options.seconds);

  Json shapes = Json::object();
  for (const auto& [name, value] : inputs) shapes[name] = value.is_tensor() ? Json(value.tensor().shape()) : Json();
  const Json report{{"inputs", shapes},
                    {"threads", Threads(common.engine.threads).width()},
                    {"instruction_set", cpu_instruction_set()},
                    {"load_ms", load_time},
                    {"first_run_ms", first_run_time},
                    {"runs", times.size()},
                    {"latency_ms", summarize(times)},
                    {"peak_memory_bytes", peak ? Json(*peak) : Json()}};
  common.json ? print_json(report) : print_timings(report);
  return 0;
}

}  // namespace ferrule::cli
