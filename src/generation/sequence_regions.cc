#include "generation/sequence_regions.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "ops/fused/for_each_sequence.h"
#include "ops/fused/paged_attention.h"
#include "passes/attention.h"
#include "passes/axis_flow.h"
#include "passes/obstacle.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

using Region = std::set<const Node*>;

class RegionIsolation {
 public:
  RegionIsolation(Graph& graph, Edge* tokens, std::span<const SequenceInput> inputs, std::span<const Probe> probes)
      : graph_(graph), inputs_(inputs) {
    std::vector<Edge*> sources{tokens};
    const std::vector<bool> follows_tokens = reached_from(graph, sources, /*by_sizes=*/false);
    for (const SequenceInput& own : inputs) sources.push_back(own.input);
    is_computed_in_layers_ = reached_from(graph, sources, /*by_sizes=*/false);
    for (const Node& node : graph.nodes()) {
      for (const Edge* output : node.outputs()) {
        if (output && follows_tokens[output->id()]) note_token_axis(output, tokens, probes);
      }
    }
    // Where the encoder has a fixed length, scores too have one item for each token, but attention must stay whole.
    for (Node& node : graph.nodes()) {
      const std::vector<Node*> members = attention_from(node);
      for (size_t i = 0; i + 1 < members.size(); ++i) by_token_.erase(members[i]->output());
    }
  }

  std::vector<Region> find_regions() const {
    std::vector<Region> regions;
    for (const SequenceInput& own : inputs_) {
      const auto reads_it = [&](const Region& region) {
        return std::ranges::any_of(own.input->consumers(), [&](const Node* node) { return region.contains(node); });
      };
      if (std::ranges::any_of(regions, reads_it)) continue;
      Region region;
      follow(own.input, region);
      while (close_gaps(region)) {
      }
      if (region.empty()) continue;
      std::erase_if(regions, [&](const Region& earlier) {
        return std::ranges::any_of(earlier, [&](const Node* node) { return region.contains(node); });
      });
      regions.push_back(std::move(region));
    }
    return regions;
  }

  // Returns how many recurrent states it continues.
  size_t replace(const Region& region, Edge* batch, FunctionRef<int64_t(Edge*)> value_position) {
    const Border border = border_of(region);
    need(!border.token_inputs.empty() && !border.outputs.empty(), "a state of its own does not meet the tokens");
    ForEachSequenceAttributes attributes;
    Graph body;
    body.limits = graph_.limits;
    std::map<const Edge*, Edge*> copies{{nullptr, nullptr}};
    std::vector<Edge*> inputs{batch};
    for (Edge* input : border.token_inputs) {
      copies[input] = body.add_input(input->name, {.type = input->info.type, .shape = by_token_.at(input).shape});
      attributes.input_axes.push_back(by_token_.at(input).axis);
      inputs.push_back(input);
    }
    for (Edge* input : border.own_inputs) {
      copies[input] = body.add_input(input->name, input->info);
      attributes.values.push_back(value_position(input));
    }
    for (const Node* node : border.nodes) copy_into(body, *node, copies);
    const GraphBuilder build(body);
    for (const Edge* output : border.outputs) {
      // This keeps the sizes that the probes have shown.
      Shape shape;
      for (const Dim& size : by_token_.at(output).shape) shape.push_back(size.is_constant() ? size.value() : -1);
      body.add_output(build.reshape(copies.at(output), shape));
      attributes.output_axes.push_back(by_token_.at(output).axis);
    }
    for (int64_t i = 0; i < std::ssize(inputs_); ++i) {
      if (!inputs_[i].next || !region.contains(inputs_[i].next->producer())) continue;
      body.add_output(copies.at(inputs_[i].next));
      attributes.states.push_back(i);
    }
    const std::vector<Edge*> results =
        build_for_each_sequence(GraphBuilder(graph_, border.nodes.back()->name), inputs, std::move(body), attributes);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i]->info = border.outputs[i]->info;
      by_token_[results[i]] = by_token_.at(border.outputs[i]);
      graph_.replace_uses(border.outputs[i], results[i]);
    }
    return attributes.states.size();
  }

 private:
  struct ByToken {
    int64_t axis = 0;
    Dims shape;
    bool mixes_tokens;  // Its producer does, as a running sum would.
  };

  struct Border {
    std::vector<const Node*> nodes;  // In order.
    std::vector<Edge*> token_inputs;
    std::vector<Edge*> own_inputs;
    std::vector<Edge*> outputs;
  };

  // Notes it if one axis is that of the tokens, and the others are constant.
  void note_token_axis(const Edge* edge, const Edge* tokens, std::span<const Probe> probes) {
    const Shape* const first = probes[0].shape(edge);
    for (int64_t axis = 0; first && axis < std::ssize(*first); ++axis) {
      const auto agrees = [&](const Probe& probe) {
        Shape expected = *first;
        expected[axis] = probe.shape(tokens)->back();
        return probe.shape(edge) && *probe.shape(edge) == expected;
      };
      if (!std::ranges::all_of(probes, agrees)) continue;
      const Node& node = *edge->producer();
      const auto is_unknown = [&](size_t input) {
        return trace_axis(probes[0], node, edge, FlatAxis::of(*first, axis), input).kind == AxisSource::Kind::kUnknown;
      };
      const bool mixes = std::ranges::any_of(std::views::iota(size_t{0}, node.inputs().size()), is_unknown);
      (by_token_[edge] = {axis, to_dims(*first), mixes}).shape[axis] = Dim();
      return;
    }
  }

  void follow(const Edge* edge, Region& region) const {
    std::vector<const Edge*> pending{edge};
    const auto add = [&](const Node* node) {
      if (!node || node->def->has(kReadsOnlyShapes) || !region.insert(node).second) return;
      pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
      pending.insert(pending.end(), node->outputs().begin(), node->outputs().end());
    };
    while (!pending.empty()) {
      const Edge* const next = pending.back();
      pending.pop_back();
      if (!next || !is_computed_in_layers_[next->id()]) continue;
      if (const auto found = by_token_.find(next); found != by_token_.end()) {
        if (found->second.mixes_tokens) add(next->producer());
        continue;
      }
      add(next->producer());
      for (const Node* consumer : next->consumers()) add(consumer);
      const auto own = std::ranges::find(inputs_, next, &SequenceInput::input);
      if (own != inputs_.end() && own->next) add(own->next->producer());
    }
  }

  // Takes in the nodes on paths that leave the region and come back. Returns whether there were any.
  bool close_gaps(Region& region) const {
    Region after = region;
    const auto is_after = [&](const Edge* edge) {
      return edge && is_computed_in_layers_[edge->id()] && after.contains(edge->producer());
    };
    for (const Node& node : graph_.nodes()) {
      if (std::ranges::any_of(node.inputs(), is_after)) after.insert(&node);
    }
    const size_t before = region.size();
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      if (!region.contains(&node)) continue;
      for (const Edge* input : node.inputs()) {
        if (!is_after(input) || !region.insert(input->producer()).second) continue;
        for (const Edge* edge : input->producer()->inputs()) follow(edge, region);
        for (const Edge* edge : input->producer()->outputs()) follow(edge, region);
      }
    }
    return region.size() > before;
  }

  Border border_of(const Region& region) const {
    Border border;
    const auto is_outside = [&](const Node* node) { return !region.contains(node); };
    for (const Node& node : graph_.nodes()) {
      if (is_outside(&node)) continue;
      need(!is_paged_attention(node), "a state of its own reaches across {}", describe(node));
      border.nodes.push_back(&node);
      for (Edge* input : node.inputs()) {
        if (!input || input->constant() || !is_outside(input->producer())) continue;
        std::vector<Edge*>& list = by_token_.contains(input) ? border.token_inputs : border.own_inputs;
        if (std::ranges::count(list, input) == 0) list.push_back(input);
      }
      for (Edge* output : node.outputs()) {
        if (by_token_.contains(output) &&
            (output->is_graph_output() || std::ranges::any_of(output->consumers(), is_outside)))
          border.outputs.push_back(output);
      }
    }
    return border;
  }

  static void copy_into(Graph& body, const Node& node, std::map<const Edge*, Edge*>& copies) {
    const auto copies_of = [&](std::vector<Edge*> edges) {
      for (Edge*& edge : edges) {
        const auto [entry, is_new] = copies.try_emplace(edge);
        if (is_new) entry->second = edge->constant() ? body.add_constant(edge->constant()) : body.add_edge(edge->name);
        edge = entry->second;
      }
      return edges;
    };
    body.add_node(node, copies_of(node.inputs()), copies_of(node.outputs()));
  }

  Graph& graph_;
  std::span<const SequenceInput> inputs_;
  std::vector<bool> is_computed_in_layers_;
  std::map<const Edge*, ByToken> by_token_;
};

}  // namespace

void isolate_sequence_regions(Graph& graph, Edge* tokens, Edge* batch, std::span<const SequenceInput> inputs,
                              std::span<const Probe> probes, FunctionRef<int64_t(Edge*)> value_position) {
  RegionIsolation isolation(graph, tokens, inputs, probes);
  size_t continued = 0;
  for (const Region& region : isolation.find_regions()) continued += isolation.replace(region, batch, value_position);
  need(continued + std::ranges::count(inputs, nullptr, &SequenceInput::next) == inputs.size(),
       "a recurrent state is not computed from the tokens");
  graph.sort();
}

}  // namespace ferrule
