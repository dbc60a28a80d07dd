#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "cli/commands.h"
#include "cli/print.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/parse.h"
#include "core/process.h"
#include "core/threads.h"
#include "ferrule/version.h"
#include "io/json.h"

namespace ferrule::cli {
namespace {

using Sizes = std::map<std::string, int64_t>;

class Stopwatch {
 public:
  double milliseconds() const { return std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

Sizes parse_dimensions(const std::vector<std::string>& arguments, const std::vector<ValueSpec>& inputs) {
  Sizes sizes;
  for (const std::string& argument : arguments) {
    const size_t sign = argument.rfind('=');
    const auto size = sign == std::string::npos ? std::nullopt : parse_whole<int64_t>(argument.substr(sign + 1));
    if (!size || *size < 0) fail(ErrorCode::kInvalidArgument, "--dim takes NAME=SIZE, not '{}'", argument);
    const std::string name = argument.substr(0, sign);
    const auto has_dimension = [&](const ValueSpec& input) {
      return input.shape && std::ranges::count(*input.shape, name, &Dimension::name) > 0;
    };
    check(std::ranges::any_of(inputs, has_dimension), "no input has a dimension '{}': {}", name, join(inputs, "; "));
    sizes[name] = *size;
  }
  return sizes;
}

// Integers are often indices or masks, for which 1 is the value most likely to be valid.
Tensor made_up_input(const ValueSpec& input, const Sizes& sizes) {
  if (input.kind != ValueKind::kTensor || !input.shape || input.type == DataType::kString) {
    fail(ErrorCode::kInvalidArgument, "cannot make up the input {}; give a file for it", input);
  }
  Shape shape;
  for (const Dimension& dimension : *input.shape) {
    const auto given = sizes.find(dimension.name);
    const int64_t chosen = given == sizes.end() ? 1 : given->second;
    shape.push_back(dimension.size == Dimension::kDynamic ? chosen : dimension.size);
  }
  Tensor tensor = Tensor::empty(DataType::kFloat32, shape);
  std::minstd_rand generator;
  std::uniform_real_distribution<float> uniform;
  for (float& element : tensor.mutable_values<float>()) element = is_float(input.type) ? uniform(generator) : 1;
  return converted(tensor, input.type);
}

NamedValues complete_inputs(const Session& session, const BenchOptions& options) {
  NamedValues inputs = read_inputs(session.engine(), options.inputs);
  const Sizes sizes = parse_dimensions(options.dimensions, session.inputs());
  for (const ValueSpec& input : session.inputs()) {
    const bool is_given = std::ranges::any_of(inputs, [&](const auto& entry) { return entry.first == input.name; });
    if (!is_given && !input.is_optional) inputs.emplace_back(input.name, made_up_input(input, sizes));
  }
  return inputs;
}

Json summarize(std::vector<double> times) {
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const auto percentile = [&](double share) { return times[static_cast<size_t>(std::ceil(share * count)) - 1]; };
  return {{"min", times.front()},   {"p50", percentile(0.5)},
          {"p90", percentile(0.9)}, {"p99", percentile(0.99)},
          {"max", times.back()},    {"mean", std::accumulate(times.begin(), times.end(), 0.0) / count}};
}

void print_report(const Json& report) {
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
  const NamedValues inputs = complete_inputs(session, options);
  const auto timed_run = [&] {
    const Stopwatch running;
    session.run(inputs);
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
  } while (options.runs ? std::ssize(times) < *options.runs : measuring.milliseconds() < options.seconds * 1e3);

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
  common.json ? print_line("{}", format_json(report)) : print_report(report);
  return 0;
}

}  // namespace ferrule::cli
