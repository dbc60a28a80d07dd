#include "ops/inference.h"

#include <algorithm>
#include <unordered_set>

#include "core/cancellation.h"
#include "core/limits.h"
#include "ops/fused/fused.h"
#include "ops/fused/sdpa.h"
#include "ops/interpreter.h"
#include "ops/registry.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

bool is_index_type(DataType type) { return type == DataType::kInt64 || type == DataType::kInt32; }

bool may_be_a_shape(const ValueInfo& info) {
  const std::optional<Shape> shape = info.static_shape();
  return is_index_type(info.type) && shape && element_count(*shape) <= ValueInfo::kMostElements;
}

// Follows symbolic elements through an operator that only moves them, by running its kernel on their serial numbers.
void move_elements(const Node& node) {
  const auto is_trackable = [](const Edge* edge) { return edge && may_be_a_shape(edge->info); };
  if (node.def->moved_inputs.empty() || !std::ranges::all_of(node.outputs(), is_trackable)) return;
  std::vector<Dim> elements;
  std::vector<Value> inputs(node.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Edge* edge = node.input(i);
    if (edge == nullptr) continue;
    if (!node.def->moved_inputs.contains(i)) {
      if (edge->value() == nullptr) return;
      inputs[i] = *edge->value();
      continue;
    }
    if (!may_be_a_shape(edge->info)) return;
    inputs[i] = Tensor::empty(DataType::kInt64, exact_shape(edge->info));
    const std::span<int64_t> serials = inputs[i].tensor().mutable_values<int64_t>();
    for (size_t k = 0; k < serials.size(); ++k) {
      serials[k] = std::ssize(elements);
      elements.push_back(edge->info.elements ? (*edge->info.elements)[k] : Dim());
    }
  }
  Interpreter interpreter;
  const std::vector<Value> outputs = evaluate(node, inputs, node.outputs().size(), interpreter);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Dims& moved = node.output(i)->info.elements.emplace();
    for (const int64_t serial : outputs[i].tensor().values<int64_t>()) moved.push_back(elements.at(serial));
  }
}

void record_constant_elements(Edge& edge) {
  const Tensor* value = edge.value();
  if (value == nullptr || edge.info.elements || !may_be_a_shape(edge.info)) return;
  const auto record = [&](auto values) { edge.info.elements.emplace(values.begin(), values.end()); };
  value->type() == DataType::kInt64 ? record(value->values<int64_t>()) : record(value->values<int32_t>());
}

// Sizes that are not known yet count as 1.
void require_within(const Limits& limits, const ValueInfo& info) {
  if (!info.shape) return;
  Shape least;
  for (const Dim& size : *info.shape) least.push_back(size.is_constant() ? size.value() : 1);
  require_within(limits, info.type, least);
}

using EdgeSet = std::unordered_set<const Edge*>;

class Inference {
 public:
  Inference(const NodeHook& hook, const Limits& limits, Composites composites)
      : hook_(hook), limits_(limits), composites_(composites) {}

  void infer_graph(Graph& graph, bool is_subgraph) {
    for (Edge* input : graph.inputs()) {
      if (input->info.shape) name_unknown_sizes(*input->info.shape, /*rename=*/!is_subgraph);
    }
    EdgeSet never_made;
    std::list<Node>& nodes = graph.nodes();
    for (auto next = nodes.begin(); next != nodes.end();) {
      check_cancellation();
      Node& node = *next;
      const auto previous = next == nodes.begin() ? nodes.end() : std::prev(next);
      try {
        visit(graph, node, is_subgraph, never_made);
      } catch (...) {
        rethrow_with_context(describe(node));
      }
      if (node.has_used_output()) {
        ++next;
      } else {
        // What has replaced the node lies after `previous`.
        graph.remove_node(node);
        next = previous == nodes.end() ? nodes.begin() : std::next(previous);
      }
    }
    graph.remove_unused();
  }

 private:
  void visit(Graph& graph, Node& node, bool is_subgraph, EdgeSet& never_made) {
    resolve(node);
    for (const Edge* input : node.inputs()) {
      if (input && !input->producer()) require_within(limits_, input->info);
    }
    if (skip_if_unreachable(graph, node, never_made)) return;
    if (node.def->needs_expansion) {
      if (node.def->needs_expansion(node)) return expand(graph, node);
    } else if (node.def->expand) {
      if (composites_ == Composites::kKeepSource && infer_as_source(node)) return;
      if (!keeps_whole(node)) return expand(graph, node);
    }
    try {
      infer_node(node);
    } catch (const Error& error) {
      if (!is_subgraph || error.code() != ErrorCode::kInvalidArgument) throw;
      for (Edge* output : node.outputs()) {
        if (output == nullptr) continue;
        output->info = {};
        never_made.insert(output);
      }
      // The rule may have stopped short of its subgraphs, which must still be made ready to run.
      for (Graph* subgraph : node.subgraphs()) infer_graph(*subgraph, true);
      return;
    }
    if (hook_) hook_(graph, node);
  }

  bool keeps_whole(const Node& node) const {
    const bool is_kept =
        composites_ == Composites::kKeep || (composites_ == Composites::kKeepAttention && is_sdpa(node));
    return is_kept && node.def->kernel && node.input(0)->info.type == DataType::kFloat32;
  }

  // Returns false, and changes nothing, unless the node expands to a composite.
  bool infer_as_source(const Node& node) {
    Graph trial;
    const std::vector<Edge*> inputs = trial.add_stand_ins(node.inputs());
    std::vector<Edge*> outputs = node.outputs();
    for (Edge*& edge : outputs) {
      edge = edge && edge->is_used() ? trial.add_edge() : nullptr;
      if (edge) trial.add_output(edge);
    }
    trial.add_node(node, inputs, outputs);
    const NodeHook no_hook;
    Inference keeping(no_hook, limits_, Composites::kKeep);
    keeping.last_symbol_ = last_symbol_;
    keeping.infer_graph(trial, /*is_subgraph=*/true);
    if (std::ranges::none_of(trial.nodes(), [](const Node& part) { return part.domain == kFusedDomain; })) return false;
    last_symbol_ = keeping.last_symbol_;
    for (size_t i = 0, position = 0; i < outputs.size(); ++i) {
      if (outputs[i]) node.output(i)->info = trial.outputs()[position++]->info;
    }
    return true;
  }

  // A node that reads the result of one that is bound to fail never runs, and has no types to be compiled for.
  static bool skip_if_unreachable(Graph& graph, const Node& node, const EdgeSet& never_made) {
    const auto found = std::ranges::find_if(node.inputs(), [&](const Edge* edge) { return never_made.contains(edge); });
    if (found == node.inputs().end()) return false;
    for (Edge* output : node.outputs()) {
      if (output) graph.replace_uses(output, *found);
    }
    return true;
  }

  static void expand(Graph& graph, Node& node) {
    const std::vector<Edge*> results = node.def->expand(GraphBuilder(graph, node), node);
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      Edge* output = node.output(i);
      if (output == nullptr || !output->is_used()) continue;
      check(i < results.size() && results[i], "output {} cannot be computed with these inputs and attributes", i);
      graph.replace_uses(output, results[i]);
    }
  }

  void infer_node(const Node& node) {
    std::vector<KnownInput> inputs(node.inputs().size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      Edge* edge = node.input(i);
      if (edge == nullptr) continue;
      record_constant_elements(*edge);
      inputs[i] = {.info = &edge->info, .value = edge->value()};
    }
    std::vector<Graph*> pending = node.subgraphs();
    const auto infer_subgraph = [&](Graph& subgraph) {
      std::erase(pending, &subgraph);
      infer_graph(subgraph, true);
    };
    const SubgraphInference subgraph_inference(infer_subgraph);
    std::vector<ValueInfo> outputs(node.outputs().size());
    ShapeContext::run_rule(node, inputs, outputs, &subgraph_inference);
    for (Graph* subgraph : pending) infer_graph(*subgraph, true);

    for (size_t i = 0; i < outputs.size(); ++i) {
      ValueInfo& info = outputs[i];
      if (info.shape) name_unknown_sizes(*info.shape, /*rename=*/false);
      require_within(limits_, info);
      if (!may_be_a_shape(info)) info.elements.reset();
      if (Edge* edge = node.output(i)) edge->info = std::move(info);
    }
    move_elements(node);
  }

  void name_unknown_sizes(Dims& dims, bool rename) {
    for (Dim& dim : dims) {
      check(!dim.is_constant() || dim.value() >= 0, "the shape {} has a negative size", dims);
      if (dim.is_unknown() || (rename && !dim.is_constant())) {
        dim = last_symbol_ < Dim::kLastSymbol ? Dim::of_symbol(++last_symbol_) : Dim();
      }
    }
  }

  const NodeHook& hook_;
  const Limits& limits_;
  Composites composites_;
  Dim::Symbol last_symbol_ = 0;
};

}  // namespace

void infer_shapes(Graph& graph, const NodeHook& hook, Composites composites) {
  Inference(hook, graph.limits, composites).infer_graph(graph, false);
}

void infer_without_rewriting(Graph& graph) {
  const auto results_of = [](const Graph& whole) {
    std::vector<Edge*> edges;
    for (const Node& node : whole.nodes()) {
      std::ranges::copy_if(node.outputs(), std::back_inserter(edges),
                           [&](const Edge* edge) { return edge && (edge->is_used() || edge == node.output()); });
    }
    return edges;
  };
  Graph trial = graph.clone();
  trial.set_outputs(results_of(trial));
  infer_shapes(trial);
  const std::vector<Edge*> results = results_of(graph);
  for (size_t i = 0; i < results.size(); ++i) {
    ValueInfo& info = results[i]->info = trial.outputs()[i]->info;
    // Symbols mean something only within one inference.
    const auto is_open = [](const Dim& size) { return !size.is_constant(); };
    if (info.shape) std::ranges::replace_if(*info.shape, is_open, Dim());
    if (info.elements) std::ranges::replace_if(*info.elements, is_open, Dim());
  }
}

std::vector<ValueInfo> predict_outputs(const Graph& graph, std::span<const ValueInfo> inputs) {
  std::vector<std::optional<ValueInfo>> predicted(graph.edge_count());
  for (size_t i = 0; i < inputs.size(); ++i) predicted[graph.inputs()[i]->id()] = inputs[i];
  const auto info_of = [&](const Edge* edge) { return predicted[edge->id()] ? &*predicted[edge->id()] : &edge->info; };
  const auto infos_of = [&](const std::vector<Edge*>& edges) {
    std::vector<ValueInfo> infos(edges.size());
    std::ranges::transform(edges, infos.begin(), [&](const Edge* edge) { return *info_of(edge); });
    return infos;
  };
  for (const Node& node : graph.nodes()) {
    std::vector<ValueInfo> outputs(node.outputs().size());
    try {
      if (const Graph* body = fused_body(node)) {
        outputs = predict_outputs(*body, infos_of(node.inputs()));
      } else {
        std::vector<KnownInput> known(node.inputs().size());
        for (size_t i = 0; i < known.size(); ++i) known[i].info = node.input(i) ? info_of(node.input(i)) : nullptr;
        ShapeContext::run_rule(node, known, outputs);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidArgument) throw;
      continue;
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Edge* const edge = node.output(i);
      std::optional<Dims>& shape = outputs[i].shape;
      if (edge == nullptr || !shape || edge->info.rank().value_or(std::ssize(*shape)) != std::ssize(*shape)) continue;
      for (int64_t axis = 0; axis < std::ssize(*shape); ++axis) {
        if (const Dim size = edge->info.dim(axis); size.is_constant()) (*shape)[axis] = size;
      }
      predicted[edge->id()] = std::move(outputs[i]);
    }
  }
  return infos_of(graph.outputs());
}

}  // namespace ferrule
