#include "tuning/tune.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/progress_bar.h"
#include "core/check.h"
#include "core/os/paths.h"

namespace ferrule::cli {
namespace {

Json json_of(const tuning::TuneReport& report, const std::filesystem::path& file) {
  Json variants = Json::object();
  for (const auto& [name, seconds, weight_bytes, error] : report.variants)
    variants[name] = {{"milliseconds", seconds * 1e3}, {"weight_bytes", weight_bytes}, {"error", error}};
  Json layers = Json::object();
  for (const auto& [name, arithmetic] : report.layers) layers[name] = arithmetic;
  return {{"file", path_text(file)},
          {"samples", report.samples},
          {"held_back", report.held_back},
          {"variants", variants},
          {"layers", layers}};
}

}  // namespace

int tune(const CommonOptions& common, const TuneOptions& options) {
  std::error_code not_a_file;
  check(!std::filesystem::equivalent(common.model, options.output_file, not_a_file),
        "the tuned model would replace its source; give it another name");
  const std::vector<NamedValues> samples =
      read_samples(Engine::from_file(common.model, common.engine), options.samples);
  const tuning::TuneReport report = [&] {
    ProgressBar bar("tuning");
    return tuning::tune(Network::from_file(common.model), samples,
                        {options.max_error, options.output_file, common.engine, [&](double done) { bar.show(done); }});
  }();
  if (common.json) {
    print_json(json_of(report, options.output_file));
  } else {
    print_lines(to_string(report));
    print_line("wrote {}", path_text(options.output_file));
  }
  return 0;
}

}  // namespace ferrule::cli
