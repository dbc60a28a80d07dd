#include "train/compiled_step.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "core/convert.h"
#include "ops/fused/fused.h"
#include "ops/fused/training_steps.h"
#include "ops/inference.h"
#include "passes/optimize.h"
#include "passes/queries.h"
#include "train/dispatch.h"
#include "train/eager_plans.h"

namespace ferrule::train {
namespace {

// Each has its own steps and its own packed constants.
constexpr size_t kMostVariants = 32;

// The values and the indices of a gradient that is 0 but for some rows, as an embedding's is.
std::optional<std::pair<Edge*, Edge*>> as_rows(const Edge* gradient, const ValueInfo& parameter) {
  const Node* const scatter = made_by(gradient, "ScatterND");
  const Node* const zeros = scatter ? made_by(scatter->input(0), "Expand") : nullptr;
  const Tensor* const filler = zeros ? zeros->input(0)->value() : nullptr;
  const bool adds_rows = filler && filler->size() == 1 && to_double(*filler) == 0 &&
                         parameter.type == DataType::kFloat32 &&
                         scatter->attributes.as<ScatterAttributes>().reduction == ScatterAttributes::Reduction::kAdd &&
                         scatter->input(1)->info.dim(-1) == 1 && element_count(parameter.static_shape().value()) > 0;
  return adds_rows ? std::optional(std::pair(scatter->input(2), scatter->input(1))) : std::nullopt;
}

// An activation whose input is kept for its own gradient is computed again for the next layer's, and not kept too.
void recompute_activations(Graph& graph) {
  constexpr int64_t kLeastElements = 1 << 16;
  constexpr size_t kLeastDistance = 32;
  std::unordered_map<const Node*, size_t> places;
  for (const Node& node : graph.nodes()) places.emplace(&node, places.size());
  const auto place_of = [&](const Node* node) { return places.contains(node) ? places.at(node) : 0; };
  for (Node& node : graph.nodes()) {
    if (!places.contains(&node) || !is_pointwise(node) || node.inputs().size() != 1 ||
        node.output()->is_graph_output() ||
        element_count(node.output()->info.static_shape().value_or(Shape())) < kLeastElements) {
      continue;
    }
    std::vector<Node*> late = node.output()->consumers();
    const size_t early =
        std::erase_if(late, [&](const Node* reader) { return place_of(reader) < place_of(&node) + kLeastDistance; });
    if (early == 0 || late.empty()) continue;
    Node* const first = std::ranges::min(late, {}, place_of);
    if (place_of(std::ranges::max(node.input(0)->consumers(), {}, place_of)) < place_of(first)) continue;
    Edge* const again = GraphBuilder(graph, *first).node(static_cast<const Operation&>(node), node.inputs(), 1)[0];
    for (Node* reader : late) {
      for (size_t i = 0; i < reader->inputs().size(); ++i) {
        if (reader->input(i) == node.output()) graph.set_input(*reader, i, again);
      }
    }
  }
}

/// Puts each update right after the last node that needs the old parameter, so that its gradient lives briefly.
class UpdatePlacer {
 public:
  explicit UpdatePlacer(Graph& graph) : graph_(graph) {
    for (Node& node : graph.nodes()) {
      ends_[&node] = nodes_.size() + 1;
      nodes_.push_back(&node);
    }
  }

  /// `inputs` are those of a kUpdate.
  Edge* add(std::vector<Edge*> inputs, size_t number) {
    size_t end = end_of_reads(inputs[0]);
    for (const Edge* input : inputs) end = std::max(end, input && input->producer() ? ends_.at(input->producer()) : 0);
    const GraphBuilder build = end < nodes_.size() ? GraphBuilder(graph_, *nodes_[end]) : GraphBuilder(graph_);
    return build.node({std::string(kUpdate), {{"step", static_cast<int64_t>(number)}}, std::string(kFusedDomain)},
                      std::move(inputs), 1)[0];
  }

 private:
  // Of the edge, and of all that may be views of it.
  size_t end_of_reads(const Edge* edge) {
    if (const auto known = ends_of_reads_.find(edge); known != ends_of_reads_.end()) return known->second;
    size_t end = 0;
    for (const Node* reader : edge->consumers()) {
      if (!ends_.contains(reader)) continue;
      end = std::max(end, ends_.at(reader));
      for (const Edge* output : reader->outputs()) {
        if (output && reader->def->only_moves()) end = std::max(end, end_of_reads(output));
      }
    }
    return ends_of_reads_[edge] = end;
  }

  Graph& graph_;
  std::vector<Node*> nodes_;
  std::unordered_map<const Node*, size_t> ends_;
  std::unordered_map<const Edge*, size_t> ends_of_reads_;
};

// Optimizes the graph, and gives it the updates in place of their gradients, and a last input for their settings.
void add_updates(TracedStep& step) {
  Graph& graph = step.graph;
  infer_shapes(graph, nullptr, Composites::kKeep);
  const size_t kept = graph.outputs().size() - step.updates.size();
  std::vector<Edge*> outputs = graph.outputs();
  std::vector<size_t> row_outputs(step.updates.size());
  for (size_t i = 0; i < step.updates.size(); ++i) {
    const auto rows = as_rows(outputs[kept + i], graph.inputs()[step.updates[i].parameter]->info);
    if (!rows) continue;
    outputs[kept + i] = rows->first;
    row_outputs[i] = outputs.size();
    outputs.push_back(rows->second);
  }
  graph.set_outputs(outputs);
  graph.remove_unused();
  optimize(graph, Optimization::kAll);
  recompute_activations(graph);

  const auto bytes = static_cast<int64_t>(step.updates.size() * sizeof(OptimizerStep));
  Edge* const table = graph.add_input({}, ValueInfo::of(DataType::kUInt8, Shape{bytes}));
  UpdatePlacer placer(graph);
  outputs.assign(graph.outputs().begin(), graph.outputs().begin() + static_cast<ptrdiff_t>(kept));
  for (size_t i = 0; i < step.updates.size(); ++i) {
    outputs.push_back(placer.add({graph.inputs()[step.updates[i].parameter], graph.outputs()[kept + i], table,
                                  row_outputs[i] > 0 ? graph.outputs()[row_outputs[i]] : nullptr},
                                 i));
  }
  graph.set_outputs(outputs);
}

// Which kernels leave views is theirs to decide, so the order is confirmed on the plan itself.
void require_updates_last(const Plan& plan) {
  std::vector<bool> is_updated(plan.buffers.size());
  const auto require_unchanged = [&](int buffer) {
    if (is_updated[buffer]) fail(ErrorCode::kUnsupported, "it needs a view of a parameter after the optimizer's step");
  };
  for (const Step& step : plan.steps) {
    std::ranges::for_each(step.reads, require_unchanged);
    if (step.kernel == "update") is_updated[step.reads[0]] = true;
  }
  for (const Plan::Port& port : plan.outputs) require_unchanged(port.buffer);
}

SmallVector<const Tensor*> pointers_to(const Tensors& tensors) {
  SmallVector<const Tensor*> pointers;
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return pointers;
}

TracedStep trace_step(const TensorFunction& function, const Tensors& arguments) {
  StepTrace trace;
  Tensors stand_ins;
  for (const Tensor& argument : arguments) stand_ins.push_back(trace.add_argument(argument));
  Tensors results = function(stand_ins);
  stand_ins.clear();
  return trace.finish_step(std::move(results));
}

EagerPlan plan_for(TracedStep& step, const Tensors& arguments) {
  add_updates(step);
  Tensors examples = arguments;
  std::ranges::move(std::exchange(step.examples, {}), std::back_inserter(examples));
  examples.emplace_back();
  for (size_t i = 0; i < examples.size(); ++i) {
    const ValueInfo& info = step.graph.inputs()[i]->info;
    if (!is_defined(examples[i]))
      examples[i] = TensorInternals::without_elements(info.type, info.static_shape().value());
  }
  return {std::move(step.graph),
          pointers_to(examples),
          {get_num_threads(), get_float32_matmul_precision(), /*is_optimized=*/true}};
}

}  // namespace

CompiledStep::Variant::Variant(std::string key, TracedStep traced, const Tensors& arguments)
    : key(std::move(key)), step(std::move(traced)), plan(plan_for(step, arguments)) {
  if (plan.plan() == nullptr) fail(ErrorCode::kUnsupported, "its shapes depend on data");
  require_updates_last(*plan.plan());
}

Tensors CompiledStep::run(const TensorFunction& function, const Tensors& arguments) {
  if (Trace::active()) return function(arguments);
  PlanKey key;
  key.add_bytes(is_grad_enabled());
  for (const Tensor& argument : arguments) {
    key.add_layout(argument);
    key.add_bytes(argument.requires_grad());
  }
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return variant.key == key.bytes() &&
           std::ranges::all_of(variant.step.guards, [](const auto& holds) { return holds(); });
  });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
  } else {
    variants_.emplace_front(key.bytes(), trace_step(function, arguments), arguments);
    if (variants_.size() > kMostVariants) variants_.pop_back();
  }

  auto& [known_key, step, plan] = variants_.front();
  for (const Tensor& argument : arguments) {
    if (std::ranges::any_of(step.changed, [&](const Tensor& changed) { return may_overlap(argument, changed); }))
      fail(ErrorCode::kUnsupported, "an argument shares memory with a tensor that it changes");
  }
  Tensors inputs = arguments;
  for (const TracedStep::Source& source : step.sources) inputs.push_back(source());
  std::vector<OptimizerStep> settings;
  settings.reserve(step.updates.size());
  for (const TracedStep::Update& update : step.updates) settings.push_back(update.next_step());
  inputs.push_back(Tensor::borrow(DataType::kUInt8, {std::ssize(std::as_bytes(std::span(settings)))}, settings.data()));
  Tensors outputs = plan.run(pointers_to(inputs));
  for (TracedStep::Update& update : step.updates) ++update.steps.mutable_values<int64_t>()[0];
  // An output may be a view of a tensor that is about to be overwritten.
  for (Tensor& output : std::span(outputs).first(step.result_count + step.stores.size())) {
    const auto is_its_memory = [&](const Tensor& input) { return TensorInternals::share_storage(input, output); };
    if (!step.stores.empty() && std::ranges::any_of(inputs, is_its_memory)) output = output.clone();
  }
  for (size_t i = 0; i < step.stores.size(); ++i) {
    if (step.stores[i]) step.stores[i](outputs[step.result_count + i]);
  }
  for (const Tensor& leaf : step.cleared) leaf.set_grad({});
  outputs.resize(step.result_count);
  return outputs;
}

}  // namespace ferrule::train
