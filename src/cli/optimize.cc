#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "io/json.h"
#include "onnx/reader.h"
#include "onnx/writer.h"
#include "ops/registry.h"
#include "passes/optimize.h"

namespace ferrule::cli {
namespace {

int count_nodes(const std::filesystem::path& path) {
  int total = 0;
  for (const auto& [name, count] : onnx::count_operators(path)) total += count;
  return total;
}

}  // namespace

int optimize_model(const CommonOptions& common, const OptimizeOptions& options) {
  Model model = onnx::read_model(common.model, common.engine.logger);
  const int before = count_nodes(common.model);
  require_supported_operators(model.graph);
  optimize(model.graph, Optimization::kBasic);
  const int64_t opset = onnx::write_model(model, options.output_file, {.opset = options.opset});
  const int after = count_nodes(options.output_file);
  const std::string file = options.output_file.string();
  if (common.json) {
    print_line("{}", format_json({{"file", file}, {"opset", opset}, {"nodes_before", before}, {"nodes_after", after}}));
  } else {
    print_line("wrote {}: {} nodes instead of {}, opset {}", file, after, before, opset);
  }
  return 0;
}

}  // namespace ferrule::cli
