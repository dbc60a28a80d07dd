#include "cli/inputs.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/check.h"
#include "core/os/files.h"
#include "core/os/paths.h"
#include "io/json.h"
#include "io/mistaken_files.h"
#include "io/npy.h"
#include "io/numbers.h"
#include "io/text.h"
#include "onnx/value_files.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFormats{".npy", ".npz", ".pb",   ".json", ".csv", ".tsv", ".txt",
                              ".png", ".jpg", ".jpeg", ".bmp",  ".pgm", ".ppm"};

bool fits(const Shape& shape, std::span<const Dimension> declared) {
  return std::ranges::equal(shape, declared, [](int64_t size, const Dimension& dimension) {
    return dimension.size == Dimension::kDynamic || dimension.size == size;
  });
}

// One sample may come without its batch axis. Any other misfit is left for the engine to report.
Tensor fit_array(const Tensor& tensor, const ValueSpec& input) {
  const Tensor typed = input.type == DataType::kUndefined ? tensor : with_type(tensor, input.type);
  Shape shape = typed.shape();
  while (input.shape && shape.size() < input.shape->size()) shape.insert(shape.begin(), 1);
  return typed.reshaped(input.shape && fits(shape, *input.shape) ? shape : tensor.shape());
}

// A table has two axes, whatever the input has. It is a matrix, a flattened sample in each row, or a single vector.
Tensor fit_table(const Tensor& table, const ValueSpec& input) {
  if (!input.shape) return table;
  const std::vector<Dimension>& declared = *input.shape;
  std::vector<Shape> candidates{fit_array(table, input).shape()};
  if (!declared.empty()) {
    Shape samples{table.dim(0)};
    for (const Dimension& dimension : std::span(declared).subspan(1))
      samples.push_back(std::max<int64_t>(dimension.size, 1));
    candidates.push_back(samples);
    if (table.dim(0) == 1 || table.dim(1) == 1) {
      samples[0] = 1;
      candidates.push_back(samples);
      candidates.emplace_back(declared.size(), 1).back() = table.size();
    }
  }
  candidates.emplace_back();
  for (const Shape& shape : candidates) {
    if (element_count(shape) == table.size() && fits(shape, declared)) return table.reshaped(shape);
  }
  fail(ErrorCode::kInvalidArgument,
       "{} rows of {} columns do not fit the input {}; --columns chooses the columns to read", table.dim(0),
       table.dim(1), input);
}

// Whether each sample of an input is one string, and the text may have a line for each.
bool takes_a_string_a_line(const ValueSpec& input, std::string_view text) {
  if (!input.shape || input.shape->empty()) return true;
  const std::span<const Dimension> sample = std::span(*input.shape).subspan(1);
  const bool is_one_row_of_several = input.shape->front().size > 1 && nonblank_lines(text).size() == 1;
  return std::ranges::count(sample, 1, &Dimension::size) == std::ssize(sample) && !is_one_row_of_several;
}

class InputReader {
 public:
  InputReader(const Engine& engine, const InputOptions& options) : engine_(engine), options_(options) {}

  NamedValues read_all() {
    std::vector<std::pair<const ValueSpec*, fs::path>> files;
    files.reserve(options_.files.size());
    for (const std::string& argument : options_.files) files.push_back(split_argument(argument));
    std::ranges::stable_partition(files, [](const auto& file) { return file.first != nullptr; });
    for (const auto& [input, path] : files) {
      const std::string bytes = read_file(path);
      try {
        read(input, path, bytes);
      } catch (...) {
        rethrow_with_context(path_text(path));
      }
    }
    return std::move(values_);
  }

 private:
  std::vector<std::string> input_names() const {
    std::vector<std::string> names(engine_.inputs().size());
    std::ranges::transform(engine_.inputs(), names.begin(), &ValueSpec::name);
    return names;
  }

  const ValueSpec* find(std::string_view name) const {
    for (const std::vector<ValueSpec>* specs : {&engine_.inputs(), &engine_.overridable_initializers()}) {
      if (const auto found = std::ranges::find(*specs, name, &ValueSpec::name); found != specs->end()) return &*found;
    }
    return nullptr;
  }

  const ValueSpec& named(std::string_view name) const {
    if (const ValueSpec* input = find(name)) return *input;
    fail(ErrorCode::kInvalidArgument, "the model has no input '{}'; it takes: {}", name, join(input_names(), ", "));
  }

  bool has_value(const ValueSpec& input) const {
    return std::ranges::any_of(values_, [&](const auto& entry) { return entry.first == input.name; });
  }

  const ValueSpec& chosen_or_next(const ValueSpec* chosen) const {
    if (chosen != nullptr) return *chosen;
    for (const ValueSpec& input : engine_.inputs()) {
      if (!has_value(input)) return input;
    }
    fail(ErrorCode::kInvalidArgument, "there are more files than inputs; the model takes: {}",
         join(input_names(), ", "));
  }

  // Both names and paths may contain the sign, so each place where it stands is tried.
  std::pair<const ValueSpec*, fs::path> split_argument(const std::string& argument) const {
    const size_t first = argument.find('=');
    for (size_t at = first; at != std::string::npos; at = argument.find('=', at + 1)) {
      if (const ValueSpec* input = find(argument.substr(0, at))) return {input, path_named(argument.substr(at + 1))};
    }
    std::error_code ignored;
    if (first == std::string::npos || fs::exists(path_named(argument), ignored)) return {nullptr, path_named(argument)};
    return {&named(argument.substr(0, first)), path_named(argument.substr(first + 1))};
  }

  void add(const ValueSpec& input, const Value& value) {
    check(!has_value(input), "input '{}' is given twice", input.name);
    values_.emplace_back(input.name, value.is_tensor() ? fit_array(value.tensor(), input) : value);
  }

  void read(const ValueSpec* chosen, const fs::path& path, std::string_view bytes) {
    refuse_lfs_pointer(bytes);
    const std::string format = format_of(path);
    if (format == ".npy") return add(chosen_or_next(chosen), parse_npy(bytes));
    if (format == ".npz") return read_npz(chosen, bytes);
    if (format == ".json") return read_json(chosen, parse_json(bytes, text_options(path, options_.encoding)));
    if (format == ".csv" || format == ".tsv" || format == ".txt") return read_csv(chosen, path, bytes);
    if (format == ".pb") {
      const ValueSpec& input = chosen_or_next(chosen ? chosen : find(onnx::read_tensor_name(path)));
      return add(input, onnx::read_value(path, input));
    }
    check(std::ranges::count(kFormats, format) > 0, "the name must end in {}", join(kFormats, ", "));
    const ValueSpec& input = chosen_or_next(chosen);
    add(input, image_input(std::as_bytes(std::span(bytes)), input, options_.image));
  }

  void read_npz(const ValueSpec* chosen, std::string_view bytes) {
    const NamedTensors arrays = parse_npz(bytes);
    if (arrays.size() == 1) return add(chosen_or_next(chosen ? chosen : find(arrays[0].first)), arrays[0].second);
    for (const auto& [name, tensor] : arrays) {
      if (chosen == nullptr || chosen->name == name) add(named(name), tensor);
    }
    if (chosen != nullptr) check(has_value(*chosen), "it holds no array named '{}'", chosen->name);
  }

  void read_json(const ValueSpec* chosen, const Json& json) {
    const bool names_inputs =
        chosen == nullptr && json.is_object() &&
        ((!json.empty() && find(json.begin().key())) || chosen_or_next(nullptr).kind != ValueKind::kMap);
    if (!names_inputs) return add(chosen_or_next(chosen), value_from_json(json, chosen_or_next(chosen)));
    for (const auto& [name, content] : json.items()) {
      const ValueSpec& input = named(name);
      try {
        add(input, value_from_json(content, input));
      } catch (...) {
        rethrow_with_context(format_text("input '{}'", name));
      }
    }
  }

  CsvContent content_for(const ValueSpec* chosen, const fs::path& path, std::string_view text) const {
    const auto awaits_strings = [&](const ValueSpec& input) {
      return input.type == DataType::kString && !has_value(input);
    };
    if (!chosen && options_.columns.empty() && engine_.inputs().size() > 1) {
      // The header may name the inputs.
      const auto is_named = [&](const ValueSpec& input) {
        return awaits_strings(input) && CsvTable::names_column(text, input.name);
      };
      if (std::ranges::any_of(engine_.inputs(), is_named)) return CsvContent::kText;
    }
    const ValueSpec& input = chosen_or_next(chosen);
    if (!awaits_strings(input)) return CsvContent::kNumbers;
    if (!options_.columns.empty() || !takes_a_string_a_line(input, text)) return CsvContent::kText;
    return format_of(path) == ".txt" ? CsvContent::kPlainLines : CsvContent::kSentences;
  }

  void read_csv(const ValueSpec* chosen, const fs::path& path, std::string_view bytes) {
    const TextOptions reading = text_options(path, options_.encoding);
    const std::string text = decode_text(bytes, reading);
    CsvOptions csv = options_.csv;
    csv.content = content_for(chosen, path, text);
    csv.logger = reading.logger;
    const CsvTable table(text, csv);
    const auto add_columns = [&](const ValueSpec& input, std::span<const std::string> columns) {
      const DataType type = input.type == DataType::kUndefined ? DataType::kFloat32 : input.type;
      add(input, fit_table(table.to_tensor(type, columns), input));
    };
    // Pipelines that were exported from data frames have an input for each column.
    const size_t given_before = values_.size();
    if (chosen == nullptr && options_.columns.empty() && engine_.inputs().size() > 1) {
      for (const ValueSpec& input : engine_.inputs()) {
        if (!has_value(input) && table.has_column(input.name)) add_columns(input, {&input.name, 1});
      }
    }
    if (values_.size() == given_before) add_columns(chosen_or_next(chosen), options_.columns);
  }

  const Engine& engine_;
  const InputOptions& options_;
  NamedValues values_;
};

// Hidden files are passed over, and so are the expected outputs of ONNX's test cases.
std::vector<std::string> files_of(const std::string& argument) {
  std::error_code not_a_folder;
  if (!fs::is_directory(path_named(argument), not_a_folder)) return {argument};
  std::vector<std::string> files;
  for (auto entry = fs::recursive_directory_iterator(path_named(argument)); entry != fs::end(entry); ++entry) {
    const std::string name = path_text(entry->path().filename());
    const std::string format = format_of(entry->path());
    if (name.starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (std::ranges::count(kFormats, format) > 0 && !(format == ".pb" && name.starts_with("output_"))) {
      files.push_back(path_text(entry->path()));
    }
  }
  check(!files.empty(), "the folder '{}' has no file whose name ends in {}", argument, join(kFormats, ", "));
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<NamedValues> read_samples(const Engine& engine, const InputOptions& options) {
  std::vector<NamedValues> samples;
  InputOptions sample = options;
  sample.files.clear();
  for (const std::string& argument : options.files) {
    for (const std::string& file : files_of(argument)) {
      sample.files.push_back(file);
      NamedValues values = read_inputs(engine, sample);
      const auto is_given = [&](const ValueSpec& input) { return is_supplied(input, values); };
      if (!std::ranges::all_of(engine.inputs(), is_given)) continue;
      samples.push_back(std::move(values));
      sample.files.clear();
    }
  }
  check(sample.files.empty(), "the last sample lacks some of the model's inputs; it has only {}",
        join(sample.files, ", "));
  return samples;
}

NamedValues read_inputs(const Engine& engine, const InputOptions& options) {
  return InputReader(engine, options).read_all();
}

TextOptions text_options(const fs::path& path, const std::string& encoding) {
  const auto name_file = [path](Severity severity, std::string_view message) {
    Logger().log(severity, format_text("{}: {}", path_text(path), message));
  };
  return {encoding, {.sink = name_file}, "name its encoding with --encoding"};
}

bool is_supplied(const ValueSpec& input, const NamedValues& values) {
  return input.is_optional || std::ranges::count(values, input.name, &NamedValues::value_type::first) > 0;
}

std::string format_of(const fs::path& path) { return lowercase(path_text(path.extension())); }

}  // namespace ferrule::cli
