#include "ops/custom.h"

#include <mutex>

#include "ops/kernel_context.h"
#include "ops/kernel_factory.h"
#include "ops/registry.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

constexpr std::string_view kReplacedDomain = "ferrule.custom";
// Shown to a shape rule for a dynamic size. Many numbers divide it, so that checks of that kind pass.
constexpr int64_t kStandInSize = 960;

struct CustomNode {
  CustomOperator custom;
  AttributeMap attributes;
};

AttributeMap to_map(const Attributes& attributes) {
  AttributeMap map;
  for (const Attribute& attribute : attributes) {
    const auto public_form = [&]<class T>(const T& content) -> AttributeValue {
      if constexpr (std::is_same_v<T, float>) {
        return double{content};
      } else if constexpr (std::is_same_v<T, std::vector<float>>) {
        return std::vector<double>(content.begin(), content.end());
      } else if constexpr (std::is_constructible_v<AttributeValue, T>) {
        return content;
      } else {
        fail(ErrorCode::kUnsupported, "a custom operator cannot take attribute '{}', which is a graph or a type",
             attribute.name);
      }
    };
    map[attribute.name] = std::visit(public_form, attribute.content);
  }
  return map;
}

// Whatever the user's code throws is no bug of the library's.
template <class Call>
auto call_user(std::string_view what, Call call) {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    fail(ErrorCode::kInvalidArgument, "its {} failed: {}", what, error.what());
  }
}

void custom_rule(ShapeContext& context) {
  const auto& node = context.prepared<CustomNode>();
  for (size_t i = 0; i < context.num_outputs(); ++i) context.output(i) = {};
  std::vector<TensorType> inputs(context.num_inputs());
  bool has_stand_ins = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!context.has_input(i)) continue;
    inputs[i].type = context.type(i);
    if (inputs[i].type == DataType::kUndefined) return;
    for (const Dim& size : context.shape(i)) {
      inputs[i].shape.push_back(size.is_constant() ? size.value() : kStandInSize);
      has_stand_ins |= !size.is_constant();
    }
  }
  std::vector<TensorType> outputs;
  try {
    outputs = call_user("shape rule", [&] { return node.custom.shape_rule(inputs, node.attributes); });
  } catch (const Error&) {
    // The real sizes may suit it.
    if (has_stand_ins) return;
    throw;
  }
  check(outputs.size() == context.num_outputs(), "its shape rule describes {} outputs, but the node has {}",
        outputs.size(), context.num_outputs());
  for (size_t i = 0; i < outputs.size(); ++i) {
    check(element_size(outputs[i].type) > 0, "its shape rule gives output {} no type", i);
    context.set_type(i, outputs[i].type);
    context.set_shape(i, has_stand_ins ? Dims(outputs[i].shape.size()) : to_dims(outputs[i].shape));
  }
}

void custom_kernel(KernelContext& context) {
  const auto& node = context.prepared<CustomNode>();
  std::vector<Tensor> inputs(context.num_inputs());
  std::vector<Tensor> outputs(context.num_outputs());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (context.has_input(i)) inputs[i] = context.input(i);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (context.has_output(i)) outputs[i] = context.output(i);
  }
  call_user("kernel", [&] { node.custom.kernel(inputs, outputs, node.attributes); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    check(!context.has_output(i) || outputs[i].data() == context.output(i).data(),
          "its kernel replaced output {}, but must write into it", i);
  }
}

// A user's kernel may have effects, so it runs each time.
constexpr OpDef kCustom{.inputs = {0, Arity::kAny},
                        .outputs = {1, Arity::kAny},
                        .shape_rule = custom_rule,
                        .kernel = custom_kernel,
                        .traits = kRandom};

struct FactoryCarrier {
  void operator()(std::span<const Tensor> /*inputs*/, std::span<Tensor> /*outputs*/,
                  const AttributeMap& /*attributes*/) const {
    fail(ErrorCode::kUnsupported, "an operator of a library can run only in a model");
  }

  std::shared_ptr<const KernelFactory> factory;
};

std::shared_ptr<const KernelFactory> factory_of(const CustomOperator& custom) {
  const auto* const carrier = custom.kernel.target<FactoryCarrier>();
  return carrier ? carrier->factory : nullptr;
}

/// The kernel waits for the first inference, which knows the types of the inputs. Copies of a graph share it.
struct FactoryNode {
  std::shared_ptr<const KernelFactory> factory;
  mutable NodeDescription description;
  mutable std::mutex mutex{};
  mutable std::unique_ptr<NodeKernel> kernel{};
};

void factory_rule(ShapeContext& context) {
  const auto& node = context.prepared<FactoryNode>();
  const std::scoped_lock lock(node.mutex);
  if (!node.kernel) {
    for (size_t i = 0; i < context.num_inputs(); ++i) {
      if (context.has_input(i)) node.description.inputs[i].info = context.input(i);
    }
    node.kernel = call_user("library", [&] { return node.factory->make_kernel(node.description); });
    node.description = {};
  }
  for (size_t i = 0; i < context.num_outputs(); ++i) context.output(i) = {.type = node.kernel->output_type(i)};
}

void factory_kernel(KernelContext& context) {
  call_user("kernel", [&] { context.prepared<FactoryNode>().kernel->run(context); });
}

constexpr OpDef kFromFactory{.inputs = {0, Arity::kAny},
                             .outputs = {1, Arity::kAny},
                             .shape_rule = factory_rule,
                             .kernel = factory_kernel,
                             .traits = kRandom | kDynamic};

NodeDescription description_of(const Node& node, const std::string& domain, const Model* model) {
  NodeDescription description{node.name, std::nullopt, to_map(node.attributes)};
  for (const Edge* edge : node.inputs()) {
    auto& input = description.inputs.emplace_back();
    if (edge) input = {.name = edge->name, .constant = edge->constant()};
  }
  for (const Edge* edge : node.outputs()) description.outputs.push_back({edge ? edge->name : ""});
  if (model == nullptr) return description;
  if (const auto found = model->metadata.opsets.find(domain); found != model->metadata.opsets.end())
    description.opset = found->second;
  for (auto& output : description.outputs) {
    const auto declared = std::ranges::find(model->outputs, output.name, &ValueSpec::name);
    if (declared != model->outputs.end()) output.info = ValueInfo::of(*declared);
  }
  return description;
}

std::string domain_in_graph(const CustomOperator& custom, std::string_view own) {
  if (!Registry::instance().find(own, custom.name)) return std::string(own);
  return format_text("{}{}{}", kReplacedDomain, own.empty() ? "" : ".", own);
}

void resolve_as(Node& node, const CustomOperator& custom, const Model* model) {
  const std::string own = custom.domain == "ai.onnx" ? "" : custom.domain;
  if (node.op_type != custom.name || (node.domain != own && node.domain != domain_in_graph(custom, own))) return;
  const auto factory = factory_of(custom);
  try {
    if (factory) {
      node.prepared = std::make_shared<FactoryNode>(factory, description_of(node, own, model));
    } else {
      node.prepared = std::make_shared<CustomNode>(CustomNode{custom, to_map(node.attributes)});
    }
  } catch (...) {
    rethrow_with_context(describe(node));
  }
  node.def = factory ? &kFromFactory : &kCustom;
  node.domain = domain_in_graph(custom, own);
}

}  // namespace

CustomOperator operator_made_by(std::shared_ptr<const KernelFactory> factory, std::string domain, std::string name) {
  return {.domain = std::move(domain), .name = std::move(name), .kernel = FactoryCarrier{std::move(factory)}};
}

bool is_custom(const Node& node) { return node.def == &kCustom || node.def == &kFromFactory; }

Attributes to_attributes(const AttributeMap& attributes) {
  const auto own_form = []<class T>(const T& value) -> Attribute::Content {
    if constexpr (std::is_same_v<T, double>) {
      return static_cast<float>(value);
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      return std::vector<float>(value.begin(), value.end());
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return value.to(Device()).clone();
    } else {
      return value;
    }
  };
  Attributes result;
  for (const auto& [name, value] : attributes) result.set({name, std::visit(own_form, value)});
  return result;
}

Operation operation_named(std::string_view op_type, const AttributeMap& attributes) {
  const size_t dot = op_type.rfind('.');
  Operation operation{.op_type = std::string(op_type.substr(dot + 1)), .attributes = to_attributes(attributes)};
  if (dot != std::string_view::npos && op_type.substr(0, dot) != "ai.onnx") operation.domain = op_type.substr(0, dot);
  return operation;
}

void resolve_custom_operators(Graph& graph, std::span<const CustomOperator> operators, const Model* model) {
  for (const CustomOperator& custom : operators) {
    check(!custom.name.empty() && (factory_of(custom) || (custom.shape_rule && custom.kernel)),
          "the custom operator '{}' needs a name, a shape rule and a kernel", custom.name);
    for_each_graph(graph, [&](Graph& each) {
      for (Node& node : each.nodes()) resolve_as(node, custom, model);
    });
  }
}

}  // namespace ferrule
