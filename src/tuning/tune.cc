#include "tuning/tune.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "compiler/engine_internals.h"
#include "core/cancellation.h"
#include "core/os/paths.h"
#include "ferrule/builder.h"
#include "io/text.h"
#include "network/network_state.h"
#include "onnx/writer.h"
#include "tuning/output_error.h"
#include "tuning/samples.h"
#include "tuning/tunable_model.h"

namespace ferrule::tuning {
namespace {

using enum Arithmetic;
using Seconds = std::chrono::duration<double>;

constexpr std::array kArithmetics{kHighest, kHigh, kMedium, kInt8};
constexpr std::array<std::string_view, 4> kArithmeticNames{"highest", "high", "medium", "int8"};

// Each layer is tried alone on this many samples. That only ranks the layers, and all samples then check the result.
constexpr size_t kSamplesForSensitivity = 3;
// A smaller gain may be the clock's noise.
constexpr double kLeastShareSaved = 0.03;
// Models take turns to be timed, since a machine's speed drifts. The first run of a turn fills the caches.
constexpr int kTurns = 5;
constexpr int kRunsInTurn = 3;

size_t index_of(Arithmetic arithmetic) { return static_cast<size_t>(arithmetic); }

bool is_onnx(const std::filesystem::path& path) { return lowercase(path_text(path.extension())) == ".onnx"; }

// Calls `timed(index)` after each of several runs of each session.
void run_in_turns(std::span<const Session> sessions, const NamedValues& sample,
                  FunctionRef<void(size_t index, double seconds)> timed) {
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t index = 0; index < sessions.size(); ++index) {
      for (int run = 0; run < kRunsInTurn; ++run) {
        check_cancellation();
        const auto start = std::chrono::steady_clock::now();
        sessions[index].run(sample);
        timed(index, Seconds(std::chrono::steady_clock::now() - start).count());
      }
    }
  }
}

int64_t weight_bytes_of(const Session& session) {
  int64_t total = 0;
  for (const auto& [key, bytes] : EngineInternals::model_of(session.engine())->weights->table().entries)
    total += std::ssize(bytes);
  return total;
}

class Tuner {
 public:
  Tuner(const NetworkState& network, std::span<const NamedValues> samples, const TuneConfig& config)
      : config_(config),
        options_(with_operators(config.options, network)),
        samples_(samples, network.model.inputs),
        model_(network.snapshot(), options_),
        layer_count_(model_.layers().size()),
        uses_levels_(!is_onnx(config.output_file)) {}

  TuneReport run() {
    find_expected_outputs();
    size_t calibrated = 0;
    model_.calibrate(std::span(samples_.all).first(samples_.calibration_count),
                     [&] { report(0.05, 0.15, ++calibrated, samples_.calibration_count); });
    const std::vector<Option> options = measure_options();
    // Each change between bytes and floats takes time, so a model without any int8 may yet be the faster.
    std::vector<Option> of_floats = options;
    std::erase_if(of_floats, [](const Option& option) { return option.arithmetic == kInt8; });
    std::vector<Assignment> finalists{search(of_floats)};
    report(0.65, 0.9, 1, 3);
    if (of_floats.size() < options.size()) finalists.push_back(search(options));
    report(0.65, 0.9, 3, 3);
    auto [result, winner] = compare(finalists);
    write(model_.with(winner));
    report(0, 1, 1, 1);
    return result;
  }

 private:
  static Options with_operators(Options options, const NetworkState& network) {
    if (options.operators.empty()) options.operators = network.operators;
    return options;
  }

  // Step `done` of `steps`, of a stage that takes the work from the share `begin` to `end`.
  void report(double begin, double end, size_t done, size_t steps) const {
    check_cancellation();
    if (config_.progress)
      config_.progress(std::lerp(begin, end, static_cast<double>(done) / static_cast<double>(steps)));
  }

  Assignment all_in(Arithmetic arithmetic) const { return Assignment(layer_count_, arithmetic); }

  double error_on(const Session& session, size_t sample) const {
    check_cancellation();
    return output_error(session.run(samples_.all[sample]), expected_[sample]);
  }

  void find_expected_outputs() {
    const Session exact = model_.compile(all_in(kHighest));
    for (const NamedValues& sample : samples_.all) {
      expected_.push_back(exact.run(sample));
      report(0, 0.05, expected_.size(), samples_.all.size());
    }
    const double noise = error_on(exact, 0);
    check(noise <= config_.max_error,
          "the model's outputs differ by {:.2g} from one run to the next, so an error of {} cannot be checked", noise,
          config_.max_error);
  }

  // The least time of each layer in each arithmetic.
  std::vector<std::array<double, kArithmetics.size()>> time_layers() const {
    std::map<std::string_view, size_t> layer_of;
    for (size_t layer = 0; layer < layer_count_; ++layer) {
      for (const std::string& node : model_.layers()[layer].nodes) layer_of.emplace(node, layer);
    }
    std::vector<Session> sessions;
    sessions.reserve(kArithmetics.size());
    for (const Arithmetic arithmetic : kArithmetics)
      sessions.push_back(model_.compile(all_in(arithmetic), /*profiles=*/true));
    std::vector<std::array<double, kArithmetics.size()>> least(layer_count_, {INFINITY, INFINITY, INFINITY, INFINITY});
    run_in_turns(sessions, samples_.all[0], [&](size_t index, double) {
      std::vector<double> seconds(layer_count_);
      for (const ProfileEvent& event : sessions[index].engine().take_profile().events) {
        if (const auto found = layer_of.find(event.node); found != layer_of.end())
          seconds[found->second] += Seconds(event.duration).count();
      }
      for (size_t layer = 0; layer < layer_count_; ++layer)
        least[layer][index] = std::min(least[layer][index], seconds[layer]);
    });
    return least;
  }

  double squared_error_of(size_t layer, Arithmetic arithmetic) const {
    Assignment assignment = all_in(kHighest);
    assignment[layer] = arithmetic;
    const Session session = model_.compile(assignment);
    const size_t count = std::min(kSamplesForSensitivity, samples_.calibration_count);
    double sum = 0;
    for (size_t i = 0; i < count; ++i) sum += std::pow(error_on(session, i * samples_.calibration_count / count), 2);
    return sum / static_cast<double>(count);
  }

  std::vector<Option> measure_options() const {
    std::vector<Option> options;
    const auto times = time_layers();
    for (size_t layer = 0; layer < layer_count_; ++layer) {
      double fastest = times[layer][index_of(kHighest)];
      const auto is_faster = [&](Arithmetic arithmetic) {
        return times[layer][index_of(arithmetic)] < (1 - kLeastShareSaved) * fastest;
      };
      const auto offer = [&](Arithmetic arithmetic, double squared_error) {
        if (!is_faster(arithmetic) || squared_error > config_.max_error * config_.max_error) return;
        fastest = times[layer][index_of(arithmetic)];
        options.push_back({layer, arithmetic, times[layer][index_of(kHighest)] - fastest, squared_error});
      };
      if (uses_levels_ && (is_faster(kHigh) || is_faster(kMedium))) {
        // A level that changes nothing has no kernel of its own here. Where it has one, its error would be unmeasured.
        const double at_high = squared_error_of(layer, kHigh);
        if (at_high > 0) offer(kHigh, at_high);
        const double at_medium = is_faster(kMedium) ? squared_error_of(layer, kMedium) : at_high;
        if (at_medium != at_high) offer(kMedium, at_medium);
      }
      if (model_.can_be_int8(layer) && is_faster(kInt8)) offer(kInt8, squared_error_of(layer, kInt8));
      report(0.2, 0.65, layer + 1, layer_count_);
    }
    return options;
  }

  Assignment search(std::span<const Option> options) const {
    size_t hardest = 0;  // The sample that failed last is likely to fail next.
    return fastest_assignment(layer_count_, options, [&](const Assignment& assignment) {
      const Session session = model_.compile(assignment);
      for (size_t i = 0; i < samples_.all.size(); ++i, hardest = (hardest + 1) % samples_.all.size()) {
        if (error_on(session, hardest) > config_.max_error) return false;
      }
      return true;
    });
  }

  std::pair<TuneReport, Assignment> compare(std::span<const Assignment> finalists) const {
    std::vector<Session> sessions;
    sessions.reserve(kArithmetics.size() + finalists.size());
    for (const Arithmetic arithmetic : kArithmetics) sessions.push_back(model_.compile(all_in(arithmetic)));
    for (const Assignment& finalist : finalists) sessions.push_back(model_.compile(finalist));
    std::vector<double> seconds(sessions.size(), INFINITY);
    run_in_turns(sessions, samples_.all[0],
                 [&](size_t index, double taken) { seconds[index] = std::min(seconds[index], taken); });

    TuneReport result{{}, {}, samples_.all.size(), samples_.all.size() - samples_.calibration_count};
    const auto add_variant = [&](std::string_view name, size_t index) {
      double error = 0;
      for (size_t i = samples_.calibration_count; i < samples_.all.size(); ++i)
        error = std::max(error, error_on(sessions[index], i));
      result.variants.push_back({std::string(name), seconds[index], weight_bytes_of(sessions[index]), error});
    };
    for (size_t index = 0; index < kArithmetics.size(); ++index) add_variant(kArithmeticNames[index], index);
    // The first finalist is the more accurate.
    const size_t first = kArithmetics.size();
    const size_t fastest = seconds.back() < (1 - kLeastShareSaved) * seconds[first] ? seconds.size() - 1 : first;
    add_variant("tuned", fastest);
    const Assignment& winner = finalists[fastest - first];
    for (size_t layer = 0; layer < layer_count_; ++layer)
      result.layers.push_back(
          {model_.layers()[layer].nodes[0], std::string(kArithmeticNames[index_of(winner[layer])])});
    return {result, winner};
  }

  void write(Model tuned) const {
    if (is_onnx(config_.output_file)) {
      prepare_model(tuned, {.optimization = Optimization::kNone, .operators = options_.operators}, Target::kStored);
      onnx::write_model(tuned, config_.output_file);
      return;
    }
    Network network(options_.operators);
    NetworkState::of(network).adopt(std::move(tuned));
    Builder(options_.logger)
        .build_to_file(network, config_.output_file,
                       {options_.optimization, options_.precision, options_.workspace_limit});
  }

  const TuneConfig& config_;
  Options options_;
  Samples samples_;
  TunableModel model_;
  size_t layer_count_;
  bool uses_levels_;
  std::vector<std::vector<Value>> expected_;  // For each sample.
};

}  // namespace

std::string to_string(const TuneReport& report) {
  std::string text = format_text("{:8} {:>10} {:>7} {:>12} {:>9}\n", "", "time, ms", "speed", "weights, MB", "error");
  for (const TuneReport::Variant& variant : report.variants) {
    text += format_text("{:8} {:10.3f} {:6.2f}x {:12.1f} {:9.2g}\n", variant.name, variant.seconds * 1e3,
                        report.variants[0].seconds / variant.seconds, static_cast<double>(variant.weight_bytes) / 1e6,
                        variant.error);
  }
  const auto count_in = [&](std::string_view name) {
    return format_text("{} {}", std::ranges::count(report.layers, name, &TuneReport::Layer::arithmetic), name);
  };
  return text + format_text("layers: {}\nerrors are the largest on the {} of {} samples that were held back",
                            join(kArithmeticNames, ", ", count_in), report.held_back, report.samples);
}

TuneReport tune(const Network& network, std::span<const NamedValues> samples, const TuneConfig& config) {
  check(config.max_error > 0 && std::isfinite(config.max_error),
        "the error to allow is {}, but must be above 0, as 0.01 is", config.max_error);
  check(!config.options.matmul_precision, "matmul_precision must be unset, since tuning chooses it");
  check(std::ranges::all_of(config.options.providers, [](const std::string& name) { return name == "cpu"; }),
        "only the CPU can be tuned for");
  // A name that cannot be written is better found out before the work.
  OutputFile{config.output_file};  // NOLINT(bugprone-unused-raii)
  return Tuner(NetworkState::of(network), samples, config).run();
}

}  // namespace ferrule::tuning
