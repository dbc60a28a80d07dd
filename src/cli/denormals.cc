#include "cli/denormals.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "cli/print.h"
#include "cli/stopwatch.h"
#include "core/float_mode.h"
#include "engine_file/engine_reader.h"

namespace ferrule::cli {
namespace {

using Seconds = std::chrono::duration<double>;

int64_t count_denormals(const Constant& constant) {
  // float16 has none that stay so when they are widened.
  if (constant.type() != DataType::kFloat32) return 0;
  const Tensor tensor = constant.load();
  return std::ranges::count(tensor.values<float>(), FP_SUBNORMAL, [](float x) { return std::fpclassify(x); });
}

// The most affected first.
Json denormal_weights(const CommonOptions& common) {
  onnx::ByteSource source(common.model);
  ModelFile file = read_model_file(source, {.logger = {.threshold = Severity::kError}, .limits = common.engine.limits});
  std::vector<std::pair<int64_t, std::string>> counts;
  std::unordered_set<const Constant*> seen;
  for_each_graph(file.model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const Edge* edge : node.inputs()) {
        if (!edge || !edge->constant() || !seen.insert(edge->constant().get()).second) continue;
        if (const int64_t count = count_denormals(*edge->constant())) counts.emplace_back(count, edge->name);
      }
    }
  });
  std::ranges::sort(counts, std::greater());
  Json weights = Json::array();
  for (const auto& [count, name] : counts) weights.push_back({{"name", name}, {"count", count}});
  return weights;
}

// The two kinds of run take turns and the fastest of each counts, so that a busy machine is not mistaken for a cause.
double speedup_without_denormals(ExecutionContext& context) {
  constexpr int kMostRounds = 20;
  constexpr Seconds kEnough{1};
  constexpr Seconds kClockNoise{5e-6};
  const auto time_in = [&](FloatMode mode) {
    const FloatModeScope scope(mode);
    const Stopwatch running;
    context.run();
    return Seconds(running.seconds()) + kClockNoise;
  };
  Seconds with = Seconds::max();
  Seconds without = Seconds::max();
  int rounds = 0;
  do {
    with = std::min(with, time_in(FloatMode::current()));
    without = std::min(without, time_in(FloatMode::current().with_denormals_as_zero()));
  } while (++rounds < kMostRounds && rounds * with < kEnough);
  return with / without;
}

}  // namespace

Json find_denormals(const CommonOptions& common, ExecutionContext& context) {
  constexpr double kTellingSpeedup = 1.5;
  if (common.engine.denormal_as_zero) return nullptr;
  const Json weights = denormal_weights(common);
  const double speedup = speedup_without_denormals(context);
  return weights.empty() && speedup < kTellingSpeedup ? Json() : Json{{"weights", weights}, {"speedup", speedup}};
}

void print_denormals(const Json& found) {
  const Json& weights = found["weights"];
  if (weights.empty()) {
    print_line("The inputs or the activations seem to hold denormal (subnormal) floats.");
  } else {
    print_line("Denormal (subnormal) floats are in {} of the weights. '{}' has the most: {}.", weights.size(),
               weights[0]["name"].get<std::string>(), weights[0]["count"].get<int64_t>());
  }
  print_line(
      "Taking them as zero makes a run {:.1f} times as fast here: --denormal-as-zero, or in a program the option "
      "denormal_as_zero or the key session.set_denormal_as_zero.",
      found["speedup"].get<double>());
}

}  // namespace ferrule::cli
