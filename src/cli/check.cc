#include "core/check.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/compare.h"
#include "cli/print.h"
#include "core/os/files.h"
#include "core/os/paths.h"
#include "io/json.h"
#include "onnx/value_files.h"
#include "session/session_internals.h"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

template <class Predicate>
std::vector<fs::path> sorted_entries(const fs::path& folder, Predicate is_wanted) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) fail(ErrorCode::kFile, "cannot open the folder '{}': {}", path_text(folder), error.message());
  std::vector<fs::path> paths;
  std::copy_if(begin(entries), end(entries), std::back_inserter(paths), is_wanted);
  std::ranges::sort(paths);
  return paths;
}

bool is_case(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "model.onnx", ignored);
}

std::vector<fs::path> find_cases(const std::vector<fs::path>& folders) {
  std::vector<fs::path> cases;
  for (const fs::path& folder : folders) {
    const std::vector<fs::path> found = is_case(folder) ? std::vector{folder} : sorted_entries(folder, is_case);
    check(!found.empty(), "neither '{}' nor any folder in it holds a model.onnx", path_text(folder));
    cases.insert(cases.end(), found.begin(), found.end());
  }
  return cases;
}

Tolerance tolerance_of_case(const fs::path& folder) {
  const fs::path path = folder / "data.json";
  const Tolerance usual;
  if (!fs::exists(path)) return usual;
  try {
    const Json limits = parse_json(read_file(path));
    check(limits.is_object(), "it is not a JSON object");
    const auto limit = [&](const char* key, double otherwise) {
      if (!limits.contains(key)) return otherwise;
      const Tensor number = value_from_json(limits[key], {.type = DataType::kFloat64}).tensor();
      check(number.size() == 1, "'{}' must be one number", key);
      return number.values<double>()[0];
    };
    return {.relative = limit("rtol", usual.relative), .absolute = limit("atol", usual.absolute)};
  } catch (...) {
    rethrow_with_context(path_text(path.filename()));
  }
}

void check_data_set(const Session& session, const fs::path& folder, Tolerance tolerance) {
  NamedValues inputs;
  for (const ValueSpec& input : session.inputs()) {
    inputs.emplace_back(input.name, onnx::read_value(folder / format_text("input_{}.pb", inputs.size()), input));
  }
  const std::vector<Value> results = SessionInternals::run_to_host(session, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueSpec& output = session.outputs()[i];
    try {
      require_match(results[i], onnx::read_value(folder / format_text("output_{}.pb", i), output), tolerance);
    } catch (...) {
      rethrow_with_context(format_text("{}, output '{}'", path_text(folder.filename()), output.name));
    }
  }
}

/// Why the case fails, if it does.
std::optional<std::string> failure_of(const fs::path& folder, const CommonOptions& common,
                                      const CheckOptions& options) {
  try {
    const std::vector<fs::path> data_sets = sorted_entries(
        folder, [](const fs::path& path) { return path_text(path.filename()).starts_with("test_data_set_"); });
    check(!data_sets.empty(), "there is no folder test_data_set_0");
    const Session session(folder / "model.onnx", common.engine);
    const Tolerance own = tolerance_of_case(folder);
    const Tolerance tolerance{options.rtol.value_or(own.relative), options.atol.value_or(own.absolute)};
    for (const fs::path& data_set : data_sets) check_data_set(session, data_set, tolerance);
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

int check_cases(const CommonOptions& common, const CheckOptions& options) {
  const std::vector<fs::path> cases = find_cases(options.folders);
  Json failures = Json::array();
  for (const fs::path& folder : cases) {
    const std::optional<std::string> reason = failure_of(folder, common, options);
    if (!reason) continue;
    failures.push_back({{"case", path_text(folder)}, {"reason", *reason}});
    if (!common.json) print_line("FAIL {}: {}", path_text(folder), *reason);
  }
  const size_t passed = cases.size() - failures.size();
  if (common.json) {
    print_json({{"cases", cases.size()}, {"passed", passed}, {"failures", failures}});
  } else {
    print_line("{} of {} cases pass", passed, cases.size());
  }
  return failures.empty() ? 0 : 1;
}

}  // namespace ferrule::cli
