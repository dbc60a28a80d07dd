#include "train/dispatch.h"

#include <algorithm>
#include <atomic>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/custom.h"
#include "ops/fused/fused.h"
#include "ops/inference.h"
#include "ops/registry.h"
#include "train/eager_plans.h"
#include "train/gradients/rules.h"
#include "train/run_graph.h"
#include "train/step_trace.h"

namespace ferrule {
namespace train {
namespace {

// Exponents and bounds have faster kernels, and simpler gradients, when they are known.
bool is_constant(const OpDef& def, size_t position, const Tensor& input) {
  if (def.shape_inputs.contains(position) || (def.name == "Resize" && position == 1)) return true;
  if (StepTrace::active() && StepTrace::active()->has(input)) return false;
  return position > 0 && (def.name == "Pow" || def.name == "Clip") && input.size() == 1 && !input.requires_grad();
}

void require_one_device(const Operation& operation, EagerPlan::Inputs operands) {
  const Tensor* first = nullptr;
  for (const Tensor* operand : operands) {
    // Single numbers and indices are sent to where they are needed.
    if (operand->device().is_cpu() && (operand->size() == 1 || !is_float(operand->type()) || Trace::active())) continue;
    if (first == nullptr) first = operand;
    check(operand->device() == first->device(), "{} is given tensors on '{}' and on '{}'; move one with to()",
          operation.op_type, first->device().name(), operand->device().name());
  }
}

// Without what a node of another graph has been resolved to.
Operation unresolved(const Operation& given) {
  return {.op_type = given.op_type, .attributes = given.attributes, .domain = given.domain};
}

// Calls `use` with the graph of one node.
void with_graph(const Signature& signature, std::span<const Tensor> inputs, size_t num_outputs,
                FunctionRef<void(Graph&)> use) {
  Graph graph;
  const GraphBuilder build(graph);
  std::vector<Edge*> edges(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_defined(inputs[i])) continue;
    edges[i] = signature.is_constant[i] ? build.constant(bare(inputs[i]).to(Device()).clone())
                                        : graph.add_input({}, ValueInfo::of(inputs[i].type(), inputs[i].shape()));
  }
  try {
    graph.set_outputs(build.node(signature.operation, edges, num_outputs));
    use(graph);
  } catch (const Error& error) {
    // It is the call that is wrong, and there is no model.
    rethrow_recoded(error, ErrorCode::kInvalidModel, ErrorCode::kInvalidArgument);
  }
}

std::shared_ptr<CachedPlan> compile(Signature signature, std::span<const Tensor> inputs, EagerPlan::Inputs operands,
                                    size_t num_outputs) {
  static std::atomic<uint64_t> ids{0};
  signature.id = ++ids;
  std::shared_ptr<CachedPlan> made;
  with_graph(signature, inputs, num_outputs,
             [&](Graph& graph) { made = std::make_shared<CachedPlan>(std::move(graph), operands); });
  made->signature = std::make_shared<Signature>(std::move(signature));
  return made;
}

Tensors run_as_parts(const Operation& operation, const Gradient& gradient, std::span<const Tensor> inputs,
                     const SmallVector<bool>& constants, size_t num_outputs) {
  // Like a fast kernel, the parts leave all checking of shapes to the operator's rule.
  with_graph({unresolved(operation), &gradient, constants}, inputs, num_outputs,
             [](Graph& graph) { infer_shapes(graph, nullptr, Composites::kKeep); });
  Tensors outputs = gradient.parts(Call{operation, inputs, num_outputs});
  outputs.resize(num_outputs);
  return outputs;
}

SmallVector<bool> constants_among(const OpDef& def, std::span<const Tensor> inputs) {
  SmallVector<bool> constants;
  for (size_t i = 0; i < inputs.size(); ++i)
    constants.push_back(!is_defined(inputs[i]) || is_constant(def, i, inputs[i]));
  return constants;
}

// Sizes and small constants are computed while a step is traced, since shapes may depend on them.
bool is_known_in(StepTrace& step, const OpDef& def, std::span<const Tensor> inputs,
                 const SmallVector<bool>& constants) {
  constexpr int64_t kMostKnownElements = 4096;
  bool is_known = !def.has(kRandom) && std::ranges::count(constants, false) > 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (constants[i] && step.has(inputs[i])) fail(ErrorCode::kUnsupported, "the shapes of {} depend on data", def.name);
    if (constants[i] && is_defined(inputs[i])) step.note_read(inputs[i]);
    is_known = is_known && (constants[i] || (step.is_fixed(inputs[i]) && !inputs[i].requires_grad() &&
                                             (inputs[i].size() <= kMostKnownElements || def.name == "Reshape")));
  }
  return is_known || (def.has(kReadsOnlyShapes) && !def.has(kRandom));
}

Tensors add_to_step(StepTrace& step, Signature signature, std::span<const Tensor> inputs, size_t num_outputs,
                    bool has_history) {
  std::vector<ValueInfo> infos;
  with_graph(signature, inputs, num_outputs, [&](Graph& graph) {
    infer_shapes(graph, nullptr, Composites::kKeep);
    for (const Edge* output : graph.outputs()) infos.push_back(output->info);
  });
  Tensors outputs = step.add(signature.operation, inputs, signature.is_constant, infos);
  if (has_history) record(std::make_shared<Signature>(std::move(signature)), inputs, outputs);
  return outputs;
}

}  // namespace

bool ignores_elements(const OpDef& def) {
  return def.has(kReadsOnlyShapes) || def.name == "RandomNormalLike" || def.name == "RandomUniformLike";
}

Tensors run(const Operation& operation, std::span<const Tensor> inputs, size_t num_outputs) {
  while (!inputs.empty() && !is_defined(inputs.back())) inputs = inputs.first(inputs.size() - 1);
  const OpDef* const def = Registry::instance().find(operation.domain, operation.op_type);
  if (def == nullptr) fail(ErrorCode::kUnsupported, "the operator {} is not supported", operation.op_type);
  Trace* const trace = Trace::active();
  const bool has_history =
      is_grad_enabled() && !ignores_elements(*def) && std::ranges::any_of(inputs, &Tensor::requires_grad);
  const Gradient* const gradient = find_gradient(operation, num_outputs);
  const SmallVector<bool> constants = constants_among(*def, inputs);
  const bool is_for_file = trace && trace->purpose() == Trace::Purpose::kFile;
  if (gradient && !is_for_file && gradient->runs_as_parts({operation, inputs, num_outputs}, has_history))
    return run_as_parts(operation, *gradient, inputs, constants, num_outputs);
  if (has_history && !gradient && def->expand)
    return run_expansion(operation, inputs, num_outputs, Composites::kKeepAttention);
  StepTrace* const step = StepTrace::active();
  if (step && !is_known_in(*step, *def, inputs, constants))
    return add_to_step(*step, {unresolved(operation), gradient, constants}, inputs, num_outputs, has_history);

  PlanKey key;
  key.add_operation(operation);
  key.add_bytes(num_outputs);
  SmallVector<const Tensor*> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!trace) refuse_to_read_if_traced(inputs[i]);
    key.add_bytes(constants[i]);
    constants[i] ? key.add_value(inputs[i]) : key.add_layout(inputs[i]);
    if (!constants[i]) operands.push_back(&inputs[i]);
  }
  require_one_device(operation, operands);
  const std::shared_ptr<CachedPlan> cached = cached_plan(
      key, [&] { return compile({unresolved(operation), gradient, constants}, inputs, operands, num_outputs); });
  Tensors outputs = cached->plan.run(operands);

  if (step) {
    for (const Tensor& output : outputs) step->fix(output);
  } else if (trace) {
    trace->add_node(operation, inputs, outputs);
  }
  if (has_history) record(cached->signature, inputs, outputs);
  return outputs;
}

Tensor op(std::string_view op_type, std::initializer_list<Tensor> inputs, Attributes attributes) {
  return std::move(run({.op_type = std::string(op_type), .attributes = std::move(attributes)}, inputs)[0]);
}

Tensors own_ops(std::string_view op_type, std::span<const Tensor> inputs, Attributes attributes, size_t num_outputs) {
  return run({std::string(op_type), std::move(attributes), std::string(kFusedDomain)}, inputs, num_outputs);
}

Tensor own_op(std::string_view op_type, std::initializer_list<Tensor> inputs, Attributes attributes) {
  return std::move(own_ops(op_type, inputs, std::move(attributes), 1)[0]);
}

Tensors run_expansion(const Operation& operation, std::span<const Tensor> inputs, size_t num_outputs,
                      Composites composites) {
  const OpDef& def = *Registry::instance().find(operation.domain, operation.op_type);
  const Signature signature{unresolved(operation), nullptr, constants_among(def, inputs)};
  std::vector<Value> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!signature.is_constant[i]) operands.emplace_back(inputs[i]);
  }
  Tensors outputs;
  with_graph(signature, inputs, num_outputs, [&](Graph& graph) {
    infer_shapes(graph, nullptr, composites);
    graph.remove_unused();
    if (std::ranges::any_of(graph.nodes(), [&](const Node& node) { return node.def == &def; }))
      fail(ErrorCode::kUnsupported, "{} has no gradient in this form", operation.op_type);
    for (const Value& value : run_graph(graph, std::move(operands), inputs[0].device()))
      outputs.push_back(value.tensor());
  });
  return outputs;
}

}  // namespace train

Tensors call_operator(std::string_view op_type, const Tensors& inputs, const AttributeMap& attributes,
                      size_t num_outputs) {
  check(num_outputs > 0, "{} is asked for no output", op_type);
  return train::run(operation_named(op_type, attributes), inputs, num_outputs);
}

}  // namespace ferrule
