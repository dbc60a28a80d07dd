#include "passes/fusion.h"

#include <unordered_map>

#include "core/cancellation.h"
#include "ops/fused/fused.h"

namespace ferrule {

void fuse(Graph& graph, std::string_view op_type, std::span<Node* const> members) {
  check_cancellation();
  auto body = std::make_shared<Graph>();
  std::vector<Edge*> captured;
  std::unordered_map<const Edge*, Edge*> inside{{nullptr, nullptr}};
  for (const Node* member : members) {
    std::vector<Edge*> inputs;
    for (Edge* edge : member->inputs()) {
      // The scalars of elementwise nodes are part of the expression.
      if (edge && edge->value() && edge->value()->size() == 1 &&
          (is_pointwise(*member) || (is_quantization(*member) && edge != member->input(0)))) {
        inputs.push_back(body->add_constant(edge->constant()));
        continue;
      }
      const auto [entry, is_new] = inside.try_emplace(edge);
      if (is_new) entry->second = body->add_input(edge->name, captured.emplace_back(edge)->info);
      inputs.push_back(entry->second);
    }
    if (const Graph* nested = fused_body(*member)) {
      inside[member->output()] = body->add_copy_of(*nested, inputs)[0];
      continue;
    }
    Edge* const output = inside[member->output()] = body->add_edge(member->output()->name);
    output->info = member->output()->info;
    body->add_node(static_cast<const Operation&>(*member), std::move(inputs), {output});
  }
  Edge* const original = members.back()->output();
  body->add_output(inside[original]);

  Edge* const result = graph.add_edge();
  result->info = original->info;
  Operation operation{.op_type = std::string(op_type),
                      .attributes = {{"body", std::move(body)}},
                      .domain = std::string(kFusedDomain),
                      .name = members.front()->name};
  resolve(graph.add_node(std::move(operation), std::move(captured), {result}, members.back()));
  graph.replace_uses(original, result);
}

}  // namespace ferrule
