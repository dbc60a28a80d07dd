#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/dot.h"
#include "cli/print.h"
#include "engine_file/engine_reader.h"
#include "io/json.h"
#include "ops/inference.h"
#include "ops/registry.h"

namespace ferrule::cli {
namespace {

using Counts = std::map<std::string, int>;

int64_t constant_elements(const Model& model) {
  int64_t count = 0;
  for (const Constant* constant : constants_of(model.graph)) count += element_count(constant->shape());
  for (const ConstantPtr& constant : model.defaults) count += element_count(constant->shape());
  return count;
}

Json specs_to_json(const std::vector<ValueSpec>& specs) {
  Json list = Json::array();
  for (const ValueSpec& spec : specs) {
    Json shape = spec.shape ? Json::array() : Json();
    for (const Dimension& dimension : spec.shape.value_or(std::vector<Dimension>())) {
      const Json name = dimension.name.empty() ? Json() : Json(dimension.name);
      shape.push_back(dimension.size == Dimension::kDynamic ? name : Json(dimension.size));
    }
    list.push_back({{"name", spec.name}, {"type", spec.type_name()}, {"shape", shape}});
  }
  return list;
}

Json metadata_to_json(const ModelMetadata& metadata) {
  Json opsets = Json::object();
  for (const auto& [domain, version] : metadata.opsets) opsets[domain.empty() ? "ai.onnx" : domain] = version;
  return {{"producer_name", metadata.producer_name},
          {"producer_version", metadata.producer_version},
          {"graph_name", metadata.graph_name},
          {"graph_description", metadata.graph_description},
          {"domain", metadata.domain},
          {"description", metadata.description},
          {"version", metadata.version},
          {"ir_version", metadata.ir_version},
          {"opsets", opsets},
          {"custom", metadata.custom}};
}

void print_specs(std::string_view title, const std::vector<ValueSpec>& specs) {
  if (!specs.empty()) print_line("{}:", title);
  for (const ValueSpec& spec : specs) print_line("  {}", spec);
}

void print_entries(const Json& entries, const std::string& indent) {
  for (const auto& [key, value] : entries.items()) {
    if (value.empty() || value == Json("")) continue;
    if (value.is_object()) {
      print_line("{}{}:", indent, key);
      print_entries(value, indent + "  ");
    } else {
      print_line("{}{}: {}", indent, key, value.is_string() ? value.get<std::string>() : format_json(value));
    }
  }
}

void print_placement(const CommonOptions& common) {
  Json nodes = Json::array();
  for (const auto& [node, op_type, device] : Engine::from_file(common.model, common.engine).placement()) {
    if (!common.json) print_line("{:<8} {:<24} {}", device.name(), op_type, node);
    nodes.push_back({{"node", node}, {"op_type", op_type}, {"device", device.name()}});
  }
  if (common.json) print_json(nodes);
}

}  // namespace

int inspect(const CommonOptions& common, const InspectOptions& options) {
  if (options.shows_placement) {
    print_placement(common);
    return 0;
  }
  onnx::ByteSource source(common.model);
  ModelFile file = read_model_file(source, common.engine);
  Model& model = file.model;
  const Counts unsupported = unsupported_operators(model.graph);
  if (options.draws) {
    if (options.optimizes) {
      prepare_model(model, file.completed(common.engine), Target::kCpu);
    } else if (unsupported.empty()) {
      infer_without_rewriting(model.graph);
    }
    print_lines(to_dot(model));
    return 0;
  }
  const Json details{{"metadata", metadata_to_json(model.metadata)},
                     {"constant_elements", constant_elements(model)},
                     {"operators", onnx::count_operators(file.onnx_bytes)},
                     {"unsupported", unsupported}};
  if (common.json) {
    Json report{{"inputs", specs_to_json(model.inputs)},
                {"overridable_initializers", specs_to_json(model.overridable_initializers)},
                {"outputs", specs_to_json(model.outputs)}};
    report.update(details);
    print_json(report);
    return 0;
  }
  print_specs("inputs", model.inputs);
  print_specs("overridable_initializers", model.overridable_initializers);
  print_specs("outputs", model.outputs);
  print_entries(details, "");
  if (unsupported.empty()) print_line("unsupported: none");
  return 0;
}

}  // namespace ferrule::cli
