#include "cli/dot.h"

#include <unordered_map>

#include "core/format.h"
#include "core/printable.h"
#include "ops/fused/fused.h"

namespace ferrule::cli {
namespace {

// Names come from the model, and must stay text.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
    if (letter == '&') result += "amp;";
  }
  return result;
}

class DotWriter {
 public:
  std::string write(const Model& model) && {
    text_ = "digraph {\n  node [shape=box, fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=10];\n";
    size_t position = 0;
    for (const auto* specs : {&model.inputs, &model.overridable_initializers}) {
      for (const ValueSpec& spec : *specs)
        sources_[model.graph.inputs()[position++]] = add_box(escaped(spec.name), "oval");
    }
    add_nodes(model.graph);
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      add_arrow(model.graph.outputs()[i], add_box(escaped(model.outputs[i].name), "oval"));
    }
    return std::move(text_) + "}";
  }

 private:
  int add_box(const std::string& label, std::string_view shape) {
    text_ += format_text("  n{} [label=\"{}\", shape={}];\n", ++boxes_, label, shape);
    return boxes_;
  }

  void add_arrow(const Edge* edge, int target) {
    const auto source = sources_.find(edge);
    if (source == sources_.end()) return;
    const std::string label = edge->info.type == DataType::kUndefined ? "" : escaped(to_string(edge->info));
    text_ += format_text("  n{} -> n{} [label=\"{}\"];\n", source->second, target, label);
  }

  void add_nodes(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      std::string label = escaped(operator_names(node)) + "\\n" + escaped(node.name);
      for (const Edge* edge : node.inputs()) {
        if (edge && edge->constant()) label += "\\nconst " + to_string(edge->info);
      }
      const int box = add_box(label, "box");
      for (const Edge* edge : node.inputs()) add_arrow(edge, box);
      for (const Edge* edge : node.outputs()) {
        if (edge) sources_[edge] = box;
      }
      if (fused_body(node)) continue;
      for (const Attribute& attribute : node.attributes) {
        if (const auto* subgraph = std::get_if<std::shared_ptr<Graph>>(&attribute.content)) {
          add_subgraph(**subgraph, attribute.name, box);
        }
      }
    }
  }

  void add_subgraph(const Graph& graph, std::string_view role, int owner) {
    text_ += format_text("  subgraph cluster_{} {{\n  label=\"{}\";\n", ++boxes_, escaped(role));
    for (const Edge* input : graph.inputs()) {
      if (input->is_used()) sources_[input] = add_box(escaped(input->name), "oval");
    }
    add_nodes(graph);
    text_ += "  }\n";
    for (const Edge* output : graph.outputs()) add_arrow(output, owner);
  }

  std::string text_;
  int boxes_ = 0;
  std::unordered_map<const Edge*, int> sources_;
};

}  // namespace

std::string to_dot(const Model& model) { return DotWriter().write(model); }

}  // namespace ferrule::cli
