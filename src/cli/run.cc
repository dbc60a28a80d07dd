#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/top_scores.h"
#include "core/check.h"
#include "core/os/files.h"
#include "core/os/paths.h"
#include "io/json.h"
#include "io/npy.h"
#include "onnx/value_files.h"
#include "session/session_internals.h"

namespace ferrule::cli {
namespace {

constexpr int64_t kDefaultTop = 5;

Json outputs_to_json(const NamedValues& outputs) {
  Json json = Json::object();
  for (const auto& [name, value] : outputs) json[name] = value_to_json(value);
  return json;
}

// Checked before the model runs, so that a long run is not wasted.
void check_output_file(const std::filesystem::path& path, const std::vector<std::string>& names) {
  const std::string format = format_of(path);
  if (format == ".json" || format == ".npz") return;
  check(format == ".npy" || format == ".csv" || format == ".pb",
        "cannot write '{}': the name must end in .npy, .npz, .pb, .json or .csv", path_text(path));
  check(names.size() == 1, "a {} file holds one output; write .npz or .json, or choose with --select among: {}", format,
        join(names, ", "));
}

void write_outputs(const NamedValues& outputs, const std::filesystem::path& path) {
  const std::string format = format_of(path);
  if (format == ".json") return write_file(path, format_json(outputs_to_json(outputs)) + '\n');
  NamedTensors tensors;
  for (const auto& [name, value] : outputs) {
    check(value.is_tensor(), "output '{}' is not a tensor, so only a .json file can hold it", name);
    tensors.emplace_back(name, value.tensor());
  }
  const auto& [name, tensor] = tensors.at(0);
  if (format == ".pb") return onnx::write_tensor(tensor, name, path);
  if (format == ".npz") return write_file(path, format_npz(tensors));
  write_file(path, format == ".npy" ? format_npy(tensor) : format_csv(tensor));
}

}  // namespace

int run(const CommonOptions& common, const RunArguments& options) {
  const Session session(common.model, common.engine);
  std::vector<std::string> names = options.outputs;
  if (names.empty()) std::ranges::transform(session.outputs(), std::back_inserter(names), &ValueSpec::name);
  const bool to_file = !options.output_file.empty();
  if (to_file) check_output_file(options.output_file, names);

  const NamedValues inputs = read_inputs(session.engine(), options.inputs);
  const std::vector<Value> values = SessionInternals::run_to_host(
      session, inputs, names, options.timeout ? RunOptions::within(*options.timeout) : RunOptions());
  NamedValues outputs;
  for (size_t i = 0; i < names.size(); ++i) outputs.emplace_back(names[i], values[i]);

  if (to_file) write_outputs(outputs, options.output_file);
  if (options.top || !options.labels.empty()) {
    print_top_scores(outputs, options.top.value_or(kDefaultTop), options.labels, options.inputs.encoding, common.json);
  } else if (common.json) {
    print_json(to_file ? Json{{"file", path_text(options.output_file)}} : outputs_to_json(outputs));
  } else if (!to_file) {
    for (const auto& [name, value] : outputs) print_lines(format_text("{}: {}", printable(name), value));
  }
  return 0;
}

}  // namespace ferrule::cli
