#include <nlohmann/json.hpp>
#include <unordered_set>

#include "cli/commands.h"
#include "cli/print.h"
#include "io/json.h"
#include "onnx/reader.h"
#include "ops/registry.h"

namespace ferrule::cli {
namespace {

using Counts = std::map<std::string, int>;

struct Weights {
  int64_t elements = 0;
  std::unordered_set<const Constant*> seen{};

  void add(const ConstantPtr& constant) {
    if (constant && seen.insert(constant.get()).second) elements += element_count(constant->shape());
  }

  void add(const Graph& graph) {
    for (const Edge* output : graph.outputs()) add(output->constant());
    for (const Node& node : graph.nodes()) {
      for (const Edge* input : node.inputs()) add(input ? input->constant() : nullptr);
      for (const Graph* subgraph : node.subgraphs()) add(*subgraph);
    }
  }
};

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
  if (!specs.empty()) print_line("{}:\n  {}", title, join(specs, "\n  "));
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

}  // namespace

int inspect(const CommonOptions& common) {
  const Model model = onnx::read_model(common.model, common.engine.logger);
  const Counts unsupported = unsupported_operators(model.graph);
  Weights weights;
  weights.add(model.graph);
  for (const ConstantPtr& fallback : model.defaults) weights.add(fallback);
  const Json details{{"metadata", metadata_to_json(model.metadata)},
                     {"constant_elements", weights.elements},
                     {"operators", onnx::count_operators(common.model)},
                     {"unsupported", unsupported}};
  if (common.json) {
    Json report{{"inputs", specs_to_json(model.inputs)},
                {"overridable_initializers", specs_to_json(model.overridable_initializers)},
                {"outputs", specs_to_json(model.outputs)}};
    report.update(details);
    print_line("{}", format_json(report));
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
