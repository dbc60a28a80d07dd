#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/commands.h"
#include "cli/print.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/files.h"
#include "io/json.h"
#include "io/npy.h"
#include "io/numbers.h"
#include "io/text.h"
#include "onnx/value_files.h"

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
        "cannot write '{}': the name must end in .npy, .npz, .pb, .json or .csv", path.string());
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

/// Scores, one row for each sample, and the names of their columns if there are any.
struct Scores {
  std::string output;
  std::vector<Tensor> rows;
  std::vector<std::string> labels;
};

// Classifiers give a tensor of scores, or a map from each class to its score.
std::optional<Scores> scores_in(const std::string& name, const Value& value, bool floats_only) {
  Scores scores{name, {}, {}};
  if (value.is_sequence() && !value.items().empty() && value.items()[0].is_map()) {
    for (const Value& map : value.items()) scores.rows.push_back(map.map_values());
    const Tensor& keys = value.items()[0].map_keys();
    for (int64_t i = 0; i < keys.size(); ++i) scores.labels.push_back(element_text(keys, i));
    return scores;
  }
  if (!value.is_tensor() || value.tensor().size() == 0) return std::nullopt;
  Tensor tensor = value.tensor().contiguous();
  if (!is_float(tensor.type()) && (floats_only || !is_integer(tensor.type()))) return std::nullopt;
  // Networks that end in a pooling leave axes of size 1 after the classes.
  Shape shape = tensor.shape();
  while (shape.size() > 2 && shape.back() == 1) shape.pop_back();
  const int64_t classes = shape.empty() ? 1 : shape.back();
  auto* elements = static_cast<char*>(tensor.mutable_data());
  for (int64_t first = 0; first < tensor.size(); first += classes) {
    scores.rows.push_back(
        Tensor::borrow(tensor.type(), {classes}, elements + first * element_size(tensor.type())).clone());
  }
  return scores;
}

Scores find_scores(const NamedValues& outputs) {
  for (const bool floats_only : {true, false}) {
    for (const auto& [name, value] : outputs) {
      if (auto scores = scores_in(name, value, floats_only)) return std::move(*scores);
    }
  }
  fail(ErrorCode::kInvalidArgument, "--top needs an output that holds scores, and there is none");
}

std::vector<std::string> read_labels(const std::filesystem::path& path, const Scores& scores) {
  const std::string bytes = read_file(path);
  try {
    std::vector<std::string> labels = nonblank_lines(bytes);
    check(std::ssize(labels) == scores.rows[0].size(), "it has {} lines, but output '{}' has {} classes", labels.size(),
          scores.output, scores.rows[0].size());
    return labels;
  } catch (...) {
    rethrow_with_context(path.string());
  }
}

std::vector<int64_t> best_classes(const Tensor& row, int64_t count) {
  const Tensor wide = converted(row, DataType::kFloat64);
  const std::span<const double> scores = wide.values<double>();
  std::vector<int64_t> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater(),
                           [&](int64_t i) { return std::isnan(scores[i]) ? -HUGE_VAL : scores[i]; });
  classes.resize(std::min(count, row.size()));
  return classes;
}

void print_top(const Scores& scores, int64_t count, bool as_json) {
  Json rows = Json::array();
  for (const Tensor& row : scores.rows) {
    const Json exact_scores = value_to_json(row);
    Json entries = Json::array();
    if (!as_json && scores.rows.size() > 1) print_line("row {}", rows.size());
    for (const int64_t index : best_classes(row, count)) {
      const std::string label = scores.labels.empty() ? "" : scores.labels.at(index);
      Json entry{{"index", index}, {"score", exact_scores[index]}};
      if (!label.empty()) entry["label"] = label;
      entries.push_back(std::move(entry));
      const double score = std::visit([](auto value) { return static_cast<double>(value); }, load_number(row, index));
      if (!as_json) print_line("{:>12.6g}  {:>5}{}{}", score, index, label.empty() ? "" : "  ", label);
    }
    rows.push_back(std::move(entries));
  }
  if (as_json) print_line("{}", format_json({{"output", scores.output}, {"top", rows}}));
}

}  // namespace

int run(const CommonOptions& common, const RunArguments& options) {
  const Session session(common.model, common.engine);
  std::vector<std::string> names = options.outputs;
  if (names.empty()) std::ranges::transform(session.outputs(), std::back_inserter(names), &ValueSpec::name);
  const bool to_file = !options.output_file.empty();
  if (to_file) check_output_file(options.output_file, names);

  const NamedValues inputs = read_inputs(session.engine(), options.inputs);
  const std::vector<Value> values =
      session.run(inputs, names, options.timeout ? RunOptions::within(*options.timeout) : RunOptions());
  NamedValues outputs;
  for (size_t i = 0; i < names.size(); ++i) outputs.emplace_back(names[i], values[i]);

  if (to_file) write_outputs(outputs, options.output_file);
  if (options.top || !options.labels.empty()) {
    Scores scores = find_scores(outputs);
    if (!options.labels.empty()) scores.labels = read_labels(options.labels, scores);
    print_top(scores, options.top.value_or(kDefaultTop), common.json);
  } else if (common.json) {
    print_line("{}", format_json(to_file ? Json{{"file", options.output_file.string()}} : outputs_to_json(outputs)));
  } else if (!to_file) {
    for (const auto& [name, value] : outputs) print_line("{}: {}", name, value);
  }
  return 0;
}

}  // namespace ferrule::cli
