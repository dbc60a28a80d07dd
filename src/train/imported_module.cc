// An ONNX model as a module. It keeps the graph that was read, to be saved, and runs a simpler one whose weights are
// inputs.
#include "train/imported_module.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "core/data_type.h"
#include "engine_file/engine_reader.h"
#include "onnx/writer.h"
#include "ops/contrib/block_quantized.h"
#include "ops/registry.h"
#include "passes/for_training.h"
#include "plan/compiled_model.h"
#include "plan/input_check.h"
#include "train/dispatch.h"
#include "train/lora.h"
#include "train/names.h"
#include "train/run_graph.h"
#include "train/step_trace.h"

namespace ferrule::nn {

using train::bare;

namespace {

// Sizes, bounds and statistics are initializers too, but nobody means them to be trained.
bool is_setting(const Node& node, size_t input) {
  return node.def->shape_inputs.contains(input) || (node.is("BatchNormalization") && input >= 3) ||
         ((node.is("Clip") || node.is("Pow")) && input >= 1);
}

// The scales of quantized weights, tables of angles and the like. They are in the module's state, but start out frozen.
bool has_no_gradient(const Edge& edge) {
  return std::ranges::any_of(edge.consumers(), [&](const Node* node) {
    if (node->is("Cast") || (node->def->only_moves() && node->output())) return has_no_gradient(*node->output());
    if (node->input(0) == &edge) return node->is("DequantizeLinear");
    if (is_block_quantized_gemm(*node)) return node->input(BlockQuantizedMatrix::kBias) != &edge;
    constexpr std::array kOnlyForFirst{"DequantizeLinear", "NegativeLogLikelihoodLoss", "QuantizeLinear", "Resize",
                                       "RotaryEmbedding"};
    return is_block_quantized_gather(*node) ||
           std::ranges::any_of(kOnlyForFirst, [&](const char* name) { return node->is(name); });
  });
}

void for_each_constant(const Graph& graph, FunctionRef<void(Edge*)> visit) {
  const auto if_constant = [&](Edge* edge) {
    if (edge && edge->constant()) visit(edge);
  };
  for (const Node& node : graph.nodes()) std::ranges::for_each(node.inputs(), if_constant);
  std::ranges::for_each(graph.outputs(), if_constant);
}

std::vector<Node*> nodes_of(Graph& graph) {
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  return nodes;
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

// The file may change, so all that it has is taken into memory. A lazy constant would also be computed on each run.
void load_constants(Graph& main, bool copies_resident) {
  std::map<ConstantPtr, ConstantPtr> loaded;
  for_each_graph(main, [&](Graph& graph) {
    for_each_constant(graph, [&](Edge* edge) {
      ConstantPtr& copy = loaded[edge->constant()];
      if (copy == edge->constant() || (edge->value() && !copies_resident)) return;
      if (!copy) {
        const Tensor values = edge->constant()->load();
        copy = Constant::of(TensorInternals::is_sole_owner(values) ? values : values.clone());
      }
      loaded[copy] = copy;
      graph.replace_uses(edge, graph.add_constant(copy, edge->name));
    });
    graph.remove_unused();
  });
}

}  // namespace

struct ImportedModule::Impl {
  struct Parameter {
    std::string name;
    Tensor tensor;
    const Constant* constant = nullptr;  // What stands for it in the model. Those of adapters have none.
    bool is_fixed = false;               // While it is frozen, a compiled step may pack it.
  };
  struct Adapter {
    size_t node;
    size_t down;  // Among the parameters. The other matrix follows it.
    double scale;
  };

  void prepare();
  Tensors run(const Tensors& inputs) const;
  bool needs_one_run_each(const Tensors& inputs) const;

  Model model;
  std::deque<Parameter> parameters;
  std::vector<Adapter> adapters;
  Graph runnable;  // The parameters follow the model's inputs.
};

void ImportedModule::Impl::prepare() {
  Graph graph = model.graph.clone();
  std::map<const Constant*, Edge*> inputs;
  for (const Parameter& parameter : parameters) {
    const DataType type = parameter.constant ? parameter.constant->type() : DataType::kFloat32;
    inputs[parameter.constant] = graph.add_input(parameter.name, ValueInfo::of(type, parameter.tensor.shape()));
  }
  const std::vector<Node*> nodes = nodes_of(graph);
  const std::span weights = std::span(graph.inputs()).subspan(model.inputs.size());
  for (const auto& [node, down, scale] : adapters)
    train::add_adapter(graph, *nodes[node], weights[down], weights[down + 1], scale);
  // An expansion may need to see a constant.
  infer_shapes(graph, nullptr, Composites::kKeepAttention);
  for_each_constant(graph, [&](Edge* edge) {
    if (const auto found = inputs.find(edge->constant().get()); found != inputs.end())
      graph.replace_uses(edge, found->second);
  });
  simplify_for_training(graph);
  load_constants(graph, /*copies_resident=*/false);
  runnable = std::move(graph);

  std::vector<bool> is_trained(model.inputs.size());
  for (const Parameter& parameter : parameters) is_trained.push_back(parameter.tensor.requires_grad());
  const std::map<std::string, int> missing = train::nodes_without_gradient(runnable, is_trained);
  if (missing.empty()) return;
  fail(ErrorCode::kUnsupported, "these operators have no gradient: {}; freeze the weights that come before them",
       join(missing, ", ", [](const auto& entry) { return format_text("{} ({})", entry.first, entry.second); }));
}

Tensors ImportedModule::Impl::run(const Tensors& inputs) const {
  train::StepTrace* const step = train::StepTrace::active();
  std::vector<Value> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // The check would give a stand-in memory.
    if (step && step->has(inputs[i])) {
      checked_input(model.inputs[i], TensorInternals::without_elements(inputs[i].type(), inputs[i].shape()));
      values.emplace_back(inputs[i]);
    } else {
      values.push_back(checked_input(model.inputs[i], inputs[i]));
    }
  }
  Device device;
  for (const Parameter& parameter : parameters) {
    if (step && parameter.is_fixed && !parameter.tensor.requires_grad()) step->fix(parameter.tensor);
    // The weights of a float16 model may have been converted to be trained.
    values.emplace_back(cast(parameter.tensor, runnable.inputs()[values.size()]->info.type));
    device = parameter.tensor.device();
  }
  Tensors outputs;
  for (const Value& value : train::run_graph(runnable, std::move(values), device)) outputs.push_back(value.tensor());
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
  infer_shapes(model.graph, nullptr, Composites::kKeepSource);
  load_constants(model.graph, /*copies_resident=*/true);

  // What a constant is for shows in the standard operators that read it.
  Graph expanded = model.graph.clone();
  infer_shapes(expanded);
  expanded.remove_unused();
  for_each_constant(expanded, [&](const Edge* edge) {
    if (!is_weight(*edge) || initializers.erase(edge->name) == 0) return;
    Impl::Parameter& parameter = impl_->parameters.emplace_back(edge->name, edge->constant()->load(),
                                                                edge->constant().get(), has_no_gradient(*edge));
    register_parameter(parameter.name, parameter.tensor);
    parameter.tensor.set_requires_grad(!parameter.is_fixed);
  });
  for (const std::string& pattern : frozen) freeze(pattern);
  impl_->prepare();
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

void ImportedModule::add_lora(const std::string& pattern, int64_t rank, std::optional<double> alpha) {
  check(rank > 0, "the rank of an adapter is {}, but must be 1 or more", rank);
  const std::vector<Node*> nodes = nodes_of(impl_->model.graph);
  NamedTensors names;  // Each layer goes by its own name and by that of its weights.
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::optional<train::LinearLayer> layer = train::LinearLayer::of(*nodes[i]);
    if (!layer) continue;
    for (const std::string& name : {layer->weights->name, nodes[i]->name})
      names.emplace_back(name, Tensor::scalar<uint64_t>(i));
  }
  check(!names.empty(), "the model has no MatMul, Gemm or MatMulNBits whose weights are a constant matrix");
  std::set<size_t> chosen;
  for (const auto& [name, index] : train::matching(names, pattern)) chosen.insert(index.values<uint64_t>()[0]);
  for (const Impl::Adapter& adapter : impl_->adapters)
    check(!chosen.contains(adapter.node), "{} has an adapter already", describe(*nodes[adapter.node]));

  Device device;
  for (const Impl::Parameter& parameter : impl_->parameters) {
    device = parameter.tensor.device();
    if (impl_->adapters.empty()) Tensor(parameter.tensor).set_requires_grad(false).set_grad({});
  }
  for (const size_t index : chosen) {
    const auto [inputs, outputs, weights] = train::LinearLayer::of(*nodes[index]).value();
    // Weights may be shared, and the file may have been saved with an adapter.
    const auto is_taken = [&](const std::string& stem) {
      return std::ranges::any_of(impl_->parameters, [&](const Impl::Parameter& each) {
        return each.name == stem + ".lora_A" || each.name == stem + ".lora_B";
      });
    };
    std::string stem = weights->name;
    while (is_taken(stem)) stem = format_text("{}.{}", stem, index);
    impl_->adapters.push_back({index, impl_->parameters.size(), alpha.value_or(rank) / static_cast<double>(rank)});
    const auto add = [&](const char* suffix, const Tensor& values) {
      Impl::Parameter& parameter = impl_->parameters.emplace_back(stem + suffix, values.to(device));
      register_parameter(parameter.name, parameter.tensor);
    };
    add(".lora_A", (2 * rand({rank, inputs}) - 1) / std::sqrt(std::max<int64_t>(inputs, 1)));
    add(".lora_B", zeros({outputs, rank}));
  }
  impl_->prepare();
}

void ImportedModuleInternals::set_parameters(ImportedModule& module, const Tensors& tensors) {
  auto& parameters = module.impl_->parameters;
  check(tensors.size() == parameters.size(), "{} tensors are not one for each parameter", tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    check(tensors[i].shape() == parameters[i].tensor.shape(), "'{}' is {}, and cannot become {}", parameters[i].name,
          parameters[i].tensor.shape(), tensors[i].shape());
    parameters[i].tensor = tensors[i];
  }
}

void ImportedModule::save(const std::filesystem::path& path, std::optional<int64_t> opset) const {
  const Model& model = impl_->model;
  Model copy{model.graph.clone(), model.inputs, {}, {}, model.outputs, model.metadata};
  Graph& graph = copy.graph;
  const auto values_of = [](const Impl::Parameter& parameter, DataType type) {
    return cast(bare(parameter.tensor), type).to(Device());
  };
  std::map<const Constant*, const Impl::Parameter*> present;
  for (const Impl::Parameter& parameter : impl_->parameters) present[parameter.constant] = &parameter;
  for_each_constant(graph, [&](Edge* edge) {
    if (const auto found = present.find(edge->constant().get()); found != present.end())
      graph.replace_uses(edge,
                         graph.add_constant(Constant::of(values_of(*found->second, edge->info.type)), edge->name));
  });
  const std::vector<Node*> nodes = nodes_of(graph);
  for (const auto& [node, down, scale] : impl_->adapters) {
    const auto matrix = [&](size_t i) { return values_of(impl_->parameters[i], DataType::kFloat32); };
    const auto edge = [&](size_t i) { return graph.add_constant(Constant::of(matrix(i)), impl_->parameters[i].name); };
    if (!train::merge_adapter(graph, *nodes[node], matrix(down), matrix(down + 1), scale))
      train::add_adapter(graph, *nodes[node], edge(down), edge(down + 1), scale);
  }
  // An older opset may lack the operators of attention.
  infer_shapes(graph, nullptr, opset ? Composites::kExpand : Composites::kKeepSource);
  graph.remove_unused();
  onnx::write_model(copy, path, {.opset = opset});
}

}  // namespace ferrule::nn
