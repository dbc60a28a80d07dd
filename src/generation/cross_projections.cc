#include "generation/cross_projections.h"

#include <algorithm>

#include "core/convert.h"
#include "generation/decoder_inputs.h"
#include "generation/export_names.h"
#include "graph/builder.h"
#include "ops/custom.h"
#include "ops/registry.h"
#include "passes/obstacle.h"
#include "passes/optimize.h"

namespace ferrule {

Model cross_projections(const Model& source, std::span<Edge* const> wanted, const Options& options) {
  using Role = Decoder::Role;
  Model model;
  Graph& graph = model.graph;
  graph.limits = options.limits;
  std::vector<Edge*> inputs;
  for (const ValueSpec& spec : source.inputs) {
    ValueInfo info = info_for_one_text(spec);
    if (role_of(spec.name) == Role::kTokens) info.shape = Dims{1, 1};
    const Shape single(info.rank().value_or(1), 1);
    inputs.push_back(spec.name == kBranchInput ? GraphBuilder(graph).constant(Tensor::zeros(spec.type, single))
                                               : graph.add_input(spec.name, info));
  }
  for (const ConstantPtr& constant : source.defaults) inputs.push_back(graph.add_constant(constant));
  const std::vector<Edge*> results = graph.add_copy_of(source.graph, inputs);
  for (const Edge* input : wanted) {
    const auto makes_it = [&](const ValueSpec& output) { return state_name(output.name) == state_name(input->name); };
    const size_t position = std::ranges::find_if(source.outputs, makes_it) - source.outputs.begin();
    Edge* const edge = role_of(input->name)        ? find_edge(graph, input->name)
                       : position < results.size() ? results[position]
                                                   : nullptr;
    need(edge != nullptr, "nothing makes its input '{}'", input->name);
    graph.add_output(GraphBuilder(graph).cast(edge, input->info.type));
    model.outputs.push_back({.name = "for " + input->name});
  }
  graph.remove_unused();
  resolve_custom_operators(graph, options.operators);
  require_supported_operators(graph);
  simplify(graph, options.optimization);
  for (size_t i = graph.inputs().size(); i-- > 0;) {
    if (!graph.inputs()[i]->is_used()) graph.remove_input(i);
  }
  for (const Edge* input : graph.inputs()) {
    const std::optional<Role> role = role_of(input->name);
    need(role == Role::kEncoderStates || role == Role::kEncoderMask, "the encoder's keys depend on '{}'", input->name);
    model.inputs.push_back(spec_of(input->info, input->name));
  }
  return model;
}

}  // namespace ferrule
