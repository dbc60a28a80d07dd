#include "core/format.h"
#include "graph/graph.h"

namespace ferrule {
namespace {

std::string reference_to(const Edge* edge) {
  if (edge == nullptr) return "_";
  return edge->constant() ? format_text("const {}", edge->info) : format_text("%{}", edge->id());
}

std::string definition_of(const Edge* edge) { return edge ? format_text("%{}: {}", edge->id(), edge->info) : "_"; }

std::string graph_text(const Graph& graph, const std::string& indent);

std::string attribute_text(const Attribute& attribute, const std::string& indent) {
  const auto text_of = [&]<class T>(const T& content) -> std::string {
    if constexpr (std::is_same_v<T, std::shared_ptr<Graph>>) {
      return graph_text(*content, indent);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return to_string(ValueInfo::of(content));
    } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
      return "[" + join(content, ",") + "]";
    } else {
      return format_text("{}", content);
    }
  };
  return attribute.name + "=" + std::visit(text_of, attribute.content);
}

std::string graph_text(const Graph& graph, const std::string& indent) {
  const std::string inner = indent + "  ";
  std::string text = format_text("({}) {{\n", join(graph.inputs(), ", ", definition_of));
  for (const Node& node : graph.nodes()) {
    text += format_text("{}{} = {}{}{}({})", inner, join(node.outputs(), ", ", definition_of), node.domain,
                        node.domain.empty() ? "" : ".", node.op_type, join(node.inputs(), ", ", reference_to));
    for (const Attribute& attribute : node.attributes) text += " " + attribute_text(attribute, inner);
    text += '\n';
  }
  return text + format_text("{}return {}\n{}}}", inner, join(graph.outputs(), ", ", reference_to), indent);
}

}  // namespace

std::string to_string(const Graph& graph) { return graph_text(graph, ""); }

}  // namespace ferrule
