#include "ops/registry.h"

#include "core/check.h"
#include "ops/contrib/families.h"
#include "ops/fused/for_each_sequence.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"
#include "ops/fused/grouped_block_quantized.h"
#include "ops/fused/packed_rows.h"
#include "ops/fused/paged_attention.h"
#include "ops/fused/region_gradients.h"
#include "ops/fused/sdpa.h"
#include "ops/fused/training_steps.h"
#include "ops/ml/families.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

std::string qualified_name(const Operation& operation) {
  return operation.domain.empty() ? operation.op_type : operation.domain + "." + operation.op_type;
}

bool lists(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    const size_t length = std::min(words.find(' '), words.size());
    if (words.substr(0, length) == word) return true;
    words.remove_prefix(std::min(length + 1, words.size()));
  }
  return false;
}

void check_arity(std::span<Edge* const> edges, Arity arity, std::string_view what) {
  while (!edges.empty() && edges.back() == nullptr) edges = edges.first(edges.size() - 1);
  if (edges.size() > static_cast<size_t>(arity.most)) {
    fail(ErrorCode::kInvalidModel, "it has {} {}s, but may have at most {}", edges.size(), what, arity.most);
  }
  for (size_t i = 0; i < static_cast<size_t>(arity.least); ++i) {
    if (i >= edges.size() || edges[i] == nullptr) fail(ErrorCode::kInvalidModel, "{} {} is missing", what, i);
  }
}

void check_attributes(const Attributes& attributes, const AttributeList& allowed) {
  std::vector<std::string_view> names;
  if (AttributeReader lister(names); allowed.read) allowed.read(lister);
  for (const Attribute& attribute : attributes) {
    if (!lists(allowed.names, attribute.name) && std::ranges::count(names, attribute.name) == 0) {
      fail(ErrorCode::kInvalidModel, "'{}' is not an attribute of this operator", attribute.name);
    }
  }
  if (AttributeReader reader(attributes); allowed.read) allowed.read(reader);
}

void count_unsupported(const Graph& graph, std::map<std::string, int>& counts) {
  for (const Node& node : graph.nodes()) {
    if (!node.def && !Registry::instance().find(node.domain, node.op_type)) ++counts[qualified_name(node)];
    for (const Graph* subgraph : node.subgraphs()) count_unsupported(*subgraph, counts);
  }
}

}  // namespace

const Registry& Registry::instance() {
  static const Registry& registry = []() -> Registry& {
    Registry& all = *new Registry;
    add_standard_ops(all);
    add_fused_ops(all);
    add_grouped_block_quantized_op(all);
    add_packed_row_ops(all);
    add_paged_attention_op(all);
    add_for_each_sequence_op(all);
    add_sdpa_op(all);
    add_gradient_ops(all);
    add_training_step_ops(all);
    add_region_gradient_ops(all);
    add_ml_ops(all);
    add_contrib_ops(all);
    return all;
  }();
  return registry;
}

void Registry::add(const OpDef& def) {
  if (!defs_.try_emplace({def.domain, def.name}, def).second) {
    fail(ErrorCode::kInternal, "the operator {} is defined twice", def.name);
  }
}

const OpDef* Registry::find(std::string_view domain, std::string_view name) const {
  const auto found = defs_.find({domain, name});
  return found == defs_.end() ? nullptr : &found->second;
}

std::vector<const OpDef*> Registry::all() const {
  std::vector<const OpDef*> defs;
  defs.reserve(defs_.size());
  for (const auto& [key, def] : defs_) defs.push_back(&def);
  return defs;
}

void resolve(Node& node) {
  if (node.def) return;
  const OpDef* def = Registry::instance().find(node.domain, node.op_type);
  if (def == nullptr) fail(ErrorCode::kUnsupported, "the operator {} is not supported", qualified_name(node));
  check_arity(std::span(node.inputs()).first(node.inputs().size() - node.num_captures), def->inputs, "input");
  check_arity(node.outputs(), def->outputs, "output");
  check_attributes(node.attributes, def->attributes);
  if (def->prepare) node.prepared = def->prepare(node.attributes);
  node.def = def;
}

std::map<std::string, int> unsupported_operators(const Graph& graph) {
  std::map<std::string, int> counts;
  count_unsupported(graph, counts);
  return counts;
}

void require_supported_operators(const Graph& graph) {
  const std::map<std::string, int> counts = unsupported_operators(graph);
  if (counts.empty()) return;
  if (std::ranges::any_of(counts, [](const auto& entry) { return entry.first.starts_with("com.microsoft.nchwc."); })) {
    fail(ErrorCode::kUnsupported,
         "ONNX Runtime saved this model with operators of com.microsoft.nchwc, whose weights are laid out for the "
         "processor that saved them; load the original file instead");
  }
  fail(ErrorCode::kUnsupported, "the model uses operators that Ferrule does not support: {}",
       join(counts, ", ", [](const auto& entry) {
         return format_text("{} ({} node{})", entry.first, entry.second, entry.second == 1 ? "" : "s");
       }));
}

}  // namespace ferrule
