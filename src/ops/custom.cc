#include "ops/custom.h"

#include "ops/kernel_context.h"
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

std::string domain_in_graph(const CustomOperator& custom, std::string_view own) {
  if (!Registry::instance().find(own, custom.name)) return std::string(own);
  return format_text("{}{}{}", kReplacedDomain, own.empty() ? "" : ".", own);
}

void resolve_as(Node& node, const CustomOperator& custom) {
  const std::string own = custom.domain == "ai.onnx" ? "" : custom.domain;
  if (node.op_type != custom.name || (node.domain != own && node.domain != domain_in_graph(custom, own))) return;
  try {
    node.prepared = std::make_shared<CustomNode>(CustomNode{custom, to_map(node.attributes)});
  } catch (...) {
    rethrow_with_context(describe(node));
  }
  node.def = &kCustom;
  node.domain = domain_in_graph(custom, own);
}

}  // namespace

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

void resolve_custom_operators(Graph& graph, std::span<const CustomOperator> operators) {
  for (const CustomOperator& custom : operators) {
    check(!custom.name.empty() && custom.shape_rule && custom.kernel,
          "the custom operator '{}' needs a name, a shape rule and a kernel", custom.name);
    for_each_graph(graph, [&](Graph& each) {
      for (Node& node : each.nodes()) resolve_as(node, custom);
    });
  }
}

}  // namespace ferrule
