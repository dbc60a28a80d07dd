// An ONNX model as a module: its nodes run one by one, as eager operations.
#include "train/imported_module.h"

#include <algorithm>
#include <deque>

#include "core/data_type.h"
#include "engine_file/engine_reader.h"
#include "onnx/writer.h"
#include "ops/inference.h"
#include "ops/interpreter.h"
#include "ops/registry.h"
#include "plan/compiled_model.h"
#include "plan/input_check.h"
#include "train/gradients/rules.h"
#include "train/trace.h"

namespace ferrule::nn {

using train::bare;

namespace {

size_t used_outputs(const Node& node) {
  size_t count = node.outputs().size();
  while (count > 1 && node.output(count - 1) == nullptr) --count;
  return count;
}

// Sizes, bounds and statistics are initializers too, but nobody means them to be trained.
bool is_setting(const Node& node, size_t input) {
  return node.def->shape_inputs.contains(input) || (node.is("BatchNormalization") && input >= 3) ||
         ((node.is("Clip") || node.is("Pow")) && input >= 1);
}

bool is_weight(const Edge& edge) {
  const auto reads_as_weight = [&](const Node* node) {
    return !is_setting(*node, std::ranges::find(node->inputs(), &edge) - node->inputs().begin());
  };
  return is_float(edge.info.type) && edge.info.rank() > 0 && std::ranges::all_of(edge.consumers(), reads_as_weight);
}

void make_defaults_constant(Model& model) {
  for (size_t i = model.defaults.size(); i-- > 0;) {
    Edge* const input = model.graph.inputs()[model.inputs.size() + i];
    model.graph.replace_uses(input, model.graph.add_constant(model.defaults[i], input->name));
    model.graph.remove_input(model.inputs.size() + i);
  }
  model.defaults.clear();
  model.overridable_initializers.clear();
}

// Control flow, strings and sequences run on the reference kernels, and have no history.
std::vector<Value> run_on_reference(const Node& node, std::vector<Value> inputs) {
  if (train::Trace::active()) fail(ErrorCode::kUnsupported, "it cannot be traced; save the imported module by itself");
  for (Value& input : inputs) {
    if (!input.is_tensor()) continue;
    if (is_grad_enabled() && input.tensor().requires_grad()) fail(ErrorCode::kUnsupported, "it has no gradient");
    input = bare(input.tensor()).to(Device()).contiguous();
  }
  Interpreter interpreter{Threads(get_num_threads())};
  return evaluate(node, inputs, node.outputs().size(), interpreter);
}

bool runs_eagerly(const Node& node) { return !is_dynamic(node) || node.is("Identity"); }

std::vector<Value> run_node(const Node& node, std::vector<Value> inputs, Device device) {
  if (node.is("Identity")) return inputs;
  if (!runs_eagerly(node)) return run_on_reference(node, std::move(inputs));
  Tensors operands;
  for (const Value& input : inputs) {
    Tensor& operand = operands.emplace_back(input.is_none() ? Tensor() : input.tensor());
    if (node.def->has(kReadsOnlyShapes)) operand = operand.detach();
    if (is_float(operand.type()) && operand.size() > 1) operand = operand.to(device);
  }
  const Tensors outputs = train::run(node, operands, used_outputs(node));
  return {outputs.begin(), outputs.end()};
}

}  // namespace

struct ImportedModule::Impl {
  struct Held {
    const Edge* edge;
    Tensor tensor;
    bool is_parameter;
  };

  void require_gradients() const;
  Tensors run(const Tensors& inputs) const;
  bool needs_one_run_each(const Tensors& inputs) const;

  Model model;
  std::deque<Held> constants;
};

void ImportedModule::Impl::require_gradients() const {
  std::vector<bool> is_trained(model.graph.edge_count());
  for (const Held& constant : constants) is_trained[constant.edge->id()] = constant.tensor.requires_grad();
  std::map<std::string, int> missing;
  const auto trained = [&](const Edge* edge) { return edge && is_trained[edge->id()]; };
  for (const Node& node : model.graph.nodes()) {
    if (node.def->has(kReadsOnlyShapes) || std::ranges::none_of(node.inputs(), trained)) continue;
    for (const Edge* output : node.outputs()) {
      if (output) is_trained[output->id()] = is_float(output->info.type) || output->info.type == DataType::kUndefined;
    }
    const bool has_gradient = runs_eagerly(node) && train::find_gradient(node, used_outputs(node));
    if (!has_gradient && std::ranges::any_of(node.outputs(), trained)) ++missing[node.op_type];
  }
  if (missing.empty()) return;
  fail(ErrorCode::kUnsupported, "these operators have no gradient: {}; freeze the weights that come before them",
       join(missing, ", ", [](const auto& entry) { return format_text("{} ({})", entry.first, entry.second); }));
}

Tensors ImportedModule::Impl::run(const Tensors& inputs) const {
  const Graph& graph = model.graph;
  std::vector<Value> values(graph.edge_count());
  Device device;
  for (const Held& constant : constants) {
    values[constant.edge->id()] = constant.tensor;
    if (constant.is_parameter) device = constant.tensor.device();
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs()[i]->id()] = checked_input(model.inputs[i], inputs[i]);
  std::vector<size_t> reads(graph.edge_count());
  for (const Node& node : graph.nodes()) {
    std::vector<Value> operands;
    for (const Edge* edge : node.inputs()) {
      operands.push_back(edge ? values[edge->id()] : Value());
      if (edge && ++reads[edge->id()] == edge->consumers().size() && !edge->is_graph_output()) values[edge->id()] = {};
    }
    try {
      std::vector<Value> results = run_node(node, std::move(operands), device);
      for (size_t i = 0; i < results.size(); ++i) {
        if (node.output(i)) values[node.output(i)->id()] = std::move(results[i]);
      }
    } catch (...) {
      rethrow_with_context(describe(node));
    }
  }
  Tensors outputs;
  for (const Edge* edge : graph.outputs()) outputs.push_back(values[edge->id()].tensor());
  return outputs;
}

bool ImportedModule::Impl::needs_one_run_each(const Tensors& inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<std::vector<Dimension>>& declared = model.inputs[i].shape;
    if (!declared || declared->empty() || declared->front().size != 1 || inputs[i].rank() != std::ssize(*declared) ||
        inputs[i].dim(0) != inputs[0].dim(0)) {
      return false;
    }
  }
  return !inputs.empty() && inputs[0].dim(0) > 1;
}

std::unique_ptr<ImportedModule> Module::from_onnx(const std::filesystem::path& path,
                                                  const std::vector<std::string>& frozen) {
  return std::unique_ptr<ImportedModule>(new ImportedModule(path, frozen));
}

ImportedModule::ImportedModule(const std::filesystem::path& path, const std::vector<std::string>& frozen)
    : impl_(std::make_unique<Impl>()) {
  onnx::ByteSource source(path);
  ModelFile file = read_model_file(source);
  std::set initializers = onnx::initializer_names(file.onnx_bytes);
  Model& model = impl_->model = std::move(file.model);
  make_defaults_constant(model);
  require_supported_operators(model.graph);
  infer_shapes(model.graph);
  model.graph.remove_unused();

  std::set<const Edge*> seen;
  const auto hold = [&](const Edge* edge) {
    if (!edge || !edge->constant() || !seen.insert(edge).second) return;
    const bool is_parameter = is_weight(*edge) && initializers.erase(edge->name) > 0;
    Impl::Held& held = impl_->constants.emplace_back(edge, edge->constant()->load().clone(), is_parameter);
    if (is_parameter) register_parameter(edge->name, held.tensor);
  };
  for (const Node& node : model.graph.nodes()) std::ranges::for_each(node.inputs(), hold);
  std::ranges::for_each(model.graph.outputs(), hold);
  for (const std::string& pattern : frozen) freeze(pattern);
  impl_->require_gradients();
}

ImportedModule::~ImportedModule() = default;

const std::vector<ValueSpec>& ImportedModule::inputs() const { return impl_->model.inputs; }
const std::vector<ValueSpec>& ImportedModule::outputs() const { return impl_->model.outputs; }

Tensors ImportedModule::run(const Tensors& inputs) const {
  check(inputs.size() == impl_->model.inputs.size(), "{} tensors are given, but the model's inputs are {}",
        inputs.size(), names_of(impl_->model.inputs));
  if (!impl_->needs_one_run_each(inputs)) return impl_->run(inputs);
  std::vector<Tensors> items(inputs[0].dim(0));
  for (const Tensor& input : inputs) {
    const Tensors parts = chunk(input, std::ssize(items));
    for (size_t i = 0; i < items.size(); ++i) items[i].push_back(parts[i]);
  }
  for (Tensors& item : items) item = impl_->run(item);
  Tensors outputs;
  for (size_t k = 0; k < items[0].size(); ++k) {
    Tensors parts;
    for (const Tensors& item : items) parts.push_back(item[k]);
    outputs.push_back(parts[0].rank() > 0 && parts[0].dim(0) == 1 ? concat(parts) : stack(parts));
  }
  return outputs;
}

void ImportedModuleInternals::set_parameters(ImportedModule& module, const Tensors& tensors) {
  using Held = ImportedModule::Impl::Held;
  auto& constants = module.impl_->constants;
  check(std::ssize(tensors) == std::ranges::count(constants, true, &Held::is_parameter),
        "{} tensors are not one for each parameter", tensors.size());
  auto next = tensors.begin();
  for (Held& held : constants) {
    if (!held.is_parameter) continue;
    check(next->shape() == held.tensor.shape(), "'{}' is {}, and cannot become {}", held.edge->name,
          held.tensor.shape(), next->shape());
    held.tensor = *next++;
  }
}

void ImportedModule::save(const std::filesystem::path& path, std::optional<int64_t> opset) const {
  const Model& model = impl_->model;
  Model copy{model.graph.clone(), model.inputs, {}, {}, model.outputs, model.metadata};
  // The file that was read may have changed since, so every constant is taken from memory.
  std::map<const Constant*, const Impl::Held*> present;
  for (const Impl::Held& held : impl_->constants) present[held.edge->constant().get()] = &held;
  const auto renew = [&](Edge* edge) {
    const auto found = edge ? present.find(edge->constant().get()) : present.end();
    if (found == present.end()) return;
    const Tensor values = cast(bare(found->second->tensor), edge->info.type).to(Device());
    copy.graph.replace_uses(edge, copy.graph.add_constant(Constant::of(values), edge->name));
  };
  for (const Node& node : copy.graph.nodes()) std::ranges::for_each(node.inputs(), renew);
  std::ranges::for_each(copy.graph.outputs(), renew);
  infer_shapes(copy.graph);
  onnx::write_model(copy, path, {.opset = opset});
}

}  // namespace ferrule::nn
