#include "cli/top_scores.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/inputs.h"
#include "cli/print.h"
#include "core/convert.h"
#include "core/data_type.h"
#include "core/os/files.h"
#include "core/os/paths.h"
#include "io/json.h"
#include "io/numbers.h"
#include "io/text.h"

namespace ferrule::cli {
namespace {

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

std::vector<std::string> read_labels(const std::filesystem::path& path, const std::string& encoding,
                                     const Scores& scores) {
  const std::string bytes = read_file(path);
  try {
    std::vector<std::string> labels = nonblank_lines(decode_text(bytes, text_options(path, encoding)));
    check(std::ssize(labels) == scores.rows[0].size(), "it has {} lines, but output '{}' has {} classes", labels.size(),
          scores.output, scores.rows[0].size());
    return labels;
  } catch (...) {
    rethrow_with_context(path_text(path));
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

}  // namespace

void print_top_scores(const NamedValues& outputs, int64_t count, const std::filesystem::path& labels,
                      const std::string& encoding, bool as_json) {
  Scores scores = find_scores(outputs);
  if (!labels.empty()) scores.labels = read_labels(labels, encoding, scores);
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
  if (as_json) print_json({{"output", scores.output}, {"top", rows}});
}

}  // namespace ferrule::cli
