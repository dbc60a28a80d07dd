#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/progress_bar.h"
#include "compiler/matmul_precision.h"
#include "core/data_type.h"
#include "core/os/paths.h"
#include "engine_file/engine_reader.h"
#include "ferrule/version.h"
#include "network/network_state.h"
#include "session/session_internals.h"
#include "tuning/output_error.h"

namespace ferrule::cli {
namespace {

int64_t weight_bytes(const Graph& graph) {
  int64_t total = 0;
  for (const Constant* constant : constants_of(graph)) total += static_cast<int64_t>(constant->byte_size());
  return total;
}

struct Samples {
  NamedValues inputs;
  std::vector<Value> outputs;
};

Samples run_samples(const CommonOptions& common, const InputOptions& files) {
  Options exact = common.engine;
  exact.matmul_precision = MatmulPrecision::kHighest;
  const Session session(common.model, exact);
  Samples samples{read_inputs(session.engine(), files), {}};
  samples.outputs = SessionInternals::run_to_host(session, samples.inputs);
  return samples;
}

// Null for values that have no such measure, as when their shapes differ.
Json change_of(const Value& before, const Value& after) {
  if (!before.is_tensor() || before.tensor().shape() != after.tensor().shape()) return {};
  if (!is_float(before.tensor().type()) && !is_integer(before.tensor().type())) return {};
  const tuning::Difference difference = tuning::difference_between(after.tensor(), before.tensor());
  return {{"largest_difference", difference.largest}, {"relative_error", difference.relative}};
}

Json changes_in(const std::filesystem::path& built, const std::vector<std::string>& providers, const Samples& samples) {
  const Session session(built, {.providers = providers});
  const std::vector<Value> outputs = SessionInternals::run_to_host(session, samples.inputs);
  Json changes = Json::object();
  for (size_t i = 0; i < outputs.size(); ++i)
    changes[session.outputs()[i].name] = change_of(samples.outputs[i], outputs[i]);
  return changes;
}

void print_build_report(const Json& report) {
  const auto size = [&](const char* key) { return megabytes(report[key].get<int64_t>()); };
  print_line("wrote {}: {:.1f} MB, packed for {}", report["file"].get<std::string>(), size("bytes"),
             cpu_instruction_set());
  if (report.contains("weight_bytes"))
    print_line("weights: {:.1f} MB instead of {:.1f} MB", size("weight_bytes"), size("weight_bytes_before"));
  if (!report.contains("outputs")) return;
  for (const auto& [name, change] : report["outputs"].items()) {
    if (change.is_null()) {
      print_line("{}: cannot be compared by number", name);
    } else {
      print_line("{}: relative error {:.2g}, largest difference {:.2g}", name, change["relative_error"].get<double>(),
                 change["largest_difference"].get<double>());
    }
  }
}

}  // namespace

int build(const CommonOptions& common, const BuildOptions& build) {
  std::error_code not_a_file;
  onnx::ByteSource source(common.model);
  ModelFile file = read_model_file(source, common.engine);
  const bool loses_source = !file.description || build.weights != WeightCompression::kNone;
  check(!loses_source || !std::filesystem::equivalent(common.model, build.output_file, not_a_file),
        "the engine file would replace its source; give it another name");
  // Samples that do not fit are better found out before the build.
  const Samples samples = build.samples.files.empty() ? Samples() : run_samples(common, build.samples);
  const bool is_timed = !common.engine.providers.empty() && !build.samples.files.empty();
  const int64_t bytes_before = weight_bytes(file.model.graph);

  // An engine file that is built again, as for a new release, keeps its settings.
  const Options options = file.completed(common.engine);
  Network network;
  NetworkState::of(network).adopt(std::move(file.model));
  for (const std::string& name : options.extra_outputs) network.mark_output(network.tensor(name));
  {
    ProgressBar bar("building");
    Builder(options.logger)
        .build_to_file(
            network, build.output_file,
            {options.optimization, options.precision, options.workspace_limit, [&](double done) { bar.show(done); },
             build.weights, chosen_matmul_precision(options), options.providers,
             is_timed ? std::vector<NamedValues>(1, samples.inputs) : std::vector<NamedValues>()});
  }
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(build.output_file, not_a_file));
  if (not_a_file) return 0;
  Json report{{"file", path_text(build.output_file)}, {"bytes", bytes}, {"instruction_set", cpu_instruction_set()}};
  if (build.weights != WeightCompression::kNone) {
    onnx::ByteSource built(build.output_file);
    report["weight_bytes"] = weight_bytes(read_model_file(built).model.graph);
    report["weight_bytes_before"] = bytes_before;
  }
  if (!samples.outputs.empty() && build.weights != WeightCompression::kNone)
    report["outputs"] = changes_in(build.output_file, common.engine.providers, samples);
  common.json ? print_json(report) : print_build_report(report);
  return 0;
}

}  // namespace ferrule::cli
