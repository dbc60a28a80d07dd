// Removes work that is done twice, or for nothing.
#include <algorithm>
#include <unordered_map>

#include "core/cancellation.h"
#include "ops/op_def.h"
#include "ops/signature.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

std::optional<std::string> signature_of(const Node& node) {
  Signature signature;
  if (!signature.add_operation(node)) return std::nullopt;
  signature.add_number(node.inputs().size());
  for (const Edge* edge : node.inputs()) {
    const bool by_value = edge && edge->value() && signature.add_tensor(*edge->value());
    if (!by_value) signature.add_number(DataType::kUndefined);
    if (!by_value) signature.add_number(edge ? edge->id() : -1);
  }
  signature.add_number(node.outputs().size());
  for (const Edge* edge : node.outputs()) signature.add_number(edge != nullptr);
  return std::move(signature).text();
}

bool keeps_shape(const Node& node) {
  const std::optional<Dims>& before = node.input(0)->info.shape;
  return before && before == node.output()->info.shape;
}

}  // namespace

Edge* remove_no_op(const GraphBuilder& /*build*/, const Node& node) {
  Edge* const input = node.input(0);
  bool does_nothing = false;
  if (node.is("Cast")) {
    // A cast that saturates changes the infinities of an 8-bit float.
    does_nothing = input->info.type == node.output()->info.type && input->info.type != DataType::kFloat8E5M2;
  } else if (node.is("Dropout")) {
    const Edge* const training = node.input(2);
    does_nothing = !training || (training->value() && training->info.type == DataType::kBool &&
                                 std::ranges::count(training->value()->values<bool>(), true) == 0);
  } else if (node.is("Transpose")) {
    does_nothing = node.attributes.has("perm") && input->info.shape &&
                   std::ranges::is_sorted(node.attributes.as<TransposeAttributes>().order);
  } else if (node.is("Reshape") || node.is("Expand")) {
    // Symbols cannot show this: a size of 0 has a meaning of its own in Reshape.
    does_nothing = keeps_shape(node) && input->info.static_shape() && node.input(1)->constant();
  } else if (node.is("Concat")) {
    does_nothing = node.inputs().size() == 1;
  }
  return does_nothing ? input : nullptr;
}

bool merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, const Node*> first_with;
  bool changed = false;
  for (const Node& node : graph.nodes()) {
    check_cancellation();
    std::optional<std::string> signature = signature_of(node);
    if (!signature) continue;
    const auto [entry, is_first] = first_with.try_emplace(*std::move(signature), &node);
    for (size_t i = 0; !is_first && i < node.outputs().size(); ++i) {
      if (node.output(i)) graph.replace_uses(node.output(i), entry->second->output(i));
      changed = true;
    }
  }
  graph.remove_unused();
  return changed;
}

void omit_unused_outputs(Graph& graph) {
  for (Node& node : graph.nodes()) {
    if (node.def->outputs.most == Arity::kAny) continue;
    for (auto i = static_cast<size_t>(node.def->outputs.least); i < node.outputs().size(); ++i) {
      if (node.output(i) && !node.output(i)->is_used()) graph.omit_output(node, i);
    }
  }
}

}  // namespace ferrule
