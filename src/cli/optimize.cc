#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "core/os/paths.h"
#include "engine_file/engine_reader.h"
#include "onnx/writer.h"

namespace ferrule::cli {
namespace {

int count_nodes(std::string_view model) {
  int total = 0;
  for (const auto& [name, count] : onnx::count_operators(model)) total += count;
  return total;
}

}  // namespace

int optimize_model(const CommonOptions& common, const OptimizeOptions& options) {
  onnx::ByteSource source(common.model);
  ModelFile original = read_model_file(source, common.engine);
  const int before = count_nodes(original.onnx_bytes);
  prepare_model(original.model, {.optimization = Optimization::kBasic});
  const int64_t opset = onnx::write_model(original.model, options.output_file, {.opset = options.opset});
  const int after = count_nodes(onnx::ByteSource(options.output_file).bytes());
  const std::string file = path_text(options.output_file);
  if (common.json) {
    print_json({{"file", file}, {"opset", opset}, {"nodes_before", before}, {"nodes_after", after}});
  } else {
    print_line("wrote {}: {} nodes instead of {}, opset {}", file, after, before, opset);
  }
  return 0;
}

}  // namespace ferrule::cli
