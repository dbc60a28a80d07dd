#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "cli/progress_bar.h"
#include "ferrule/builder.h"
#include "ferrule/version.h"
#include "io/json.h"
#include "runtime/engine_reader.h"
#include "runtime/network_state.h"

namespace ferrule::cli {

int build(const CommonOptions& common, const std::filesystem::path& output_file) {
  onnx::ByteSource source(common.model);
  ModelFile file = read_model_file(source, common.engine);
  // An engine file that is built again, as for a new release, keeps its settings.
  const Options options = file.completed(common.engine);
  Network network;
  NetworkState::of(network).adopt(std::move(file.model));
  for (const std::string& name : options.extra_outputs) network.mark_output(network.tensor(name));
  {
    ProgressBar bar("building");
    Builder(options.logger)
        .build_to_file(
            network, output_file,
            {options.optimization, options.precision, options.workspace_limit, [&](double done) { bar.show(done); }});
  }
  std::error_code not_a_file;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(output_file, not_a_file));
  if (not_a_file) return 0;
  if (common.json) {
    print_line(
        "{}",
        format_json({{"file", output_file.string()}, {"bytes", bytes}, {"instruction_set", cpu_instruction_set()}}));
  } else {
    print_line("wrote {}: {:.1f} MB, packed for {}", output_file.string(), megabytes(bytes), cpu_instruction_set());
  }
  return 0;
}

}  // namespace ferrule::cli
