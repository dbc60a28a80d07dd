#include "onnx/importer.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "core/cancellation.h"
#include "onnx/attribute_reader.h"
#include "onnx/scope.h"
#include "onnx/tensor_reader.h"
#include "onnx/upgrade.h"
#include "onnx/wire.h"
#include "ops/fused/fused.h"
#include "ops/missing_weight.h"
#include "ops/registry.h"

namespace ferrule::onnx {
namespace {

struct Call;

/// An attribute, with the call in whose function it is written. Its references are to that call's attributes.
struct BoundAttribute {
  AttributeProto proto;
  const Call* origin;
};

/// A call of a local function that is being inlined.
struct Call {
  const FunctionProto& function;
  std::vector<BoundAttribute> attributes;
  std::string name;
  const Call* caller;
};

// Replaces references by the attributes of the call. One that the call does not give is left out.
std::vector<BoundAttribute> bind_attributes(const NodeProto& node, const Call* call) {
  std::vector<BoundAttribute> bound;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.name.starts_with("__")) continue;  // Reserved for the notes of tools.
    if (attribute.reference.empty()) {
      bound.push_back({attribute, call});
      continue;
    }
    require(call != nullptr, "attribute '{}' refers to a function's attribute outside any function", attribute.name);
    const auto given = std::ranges::find(call->attributes, attribute.reference,
                                         [](const BoundAttribute& candidate) { return candidate.proto.name; });
    if (given != call->attributes.end()) bound.emplace_back(*given).proto.name = attribute.name;
  }
  return bound;
}

// A node without a name goes by that of its first output. Inlined nodes also carry the name of the call.
std::string name_of(const NodeProto& node, const Call* call) {
  const std::string_view own = node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return call ? format_text("{}/{}", call->name, own) : std::string(own);
}

class Importer {
 public:
  Importer(const ModelProto& proto, ByteSource& source, const ImportOptions& options)
      : proto_(proto),
        source_(source),
        filter_(options.filter),
        limits_(options.limits),
        replacements_(options.initializers) {
    for (const FunctionProto& function : proto.functions) {
      const auto replaces = [&](const CustomOperator& custom) {
        return custom.name == function.name && (custom.domain == "ai.onnx" ? "" : custom.domain) == function.domain;
      };
      if (std::ranges::none_of(options.operators, replaces))
        functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  Model import_model() {
    const GraphProto& proto = proto_.graph;
    Model model;
    Initializers initializers = read_initializers(proto);
    std::vector<std::string_view> overridable;
    Scope scope(model.graph);
    for (const ValueSpec& input : proto.inputs) {
      require(!input.name.empty(), "an input has no name");
      const auto initializer = initializers.find(input.name);
      if (initializer == initializers.end()) {
        model.inputs.push_back(input);
        scope.define(input.name, model.graph.add_input(input.name, ValueInfo::of(input)));
      } else if (has_overridable_initializers() && !left_out_.contains(initializer->second)) {
        model.overridable_initializers.push_back(input);
        model.defaults.push_back(std::move(initializer->second));
        overridable.push_back(input.name);
        initializers.erase(initializer);
      }
    }
    for (size_t i = 0; i < overridable.size(); ++i) {
      ValueSpec& spec = model.overridable_initializers[i];
      reconcile(spec, *model.defaults[i]);
      scope.define(overridable[i], model.graph.add_input(spec.name, ValueInfo::of(spec)));
    }
    import_body(proto, initializers, scope, nullptr);
    model.outputs = proto.outputs;
    model.metadata = proto_.metadata;
    return model;
  }

  void warn_of_unused_replacements(const Logger& logger) const {
    if (replacements_ == nullptr) return;
    for (const auto& [name, tensor] : *replacements_) {
      if (!replaced_.contains(name))
        logger.log(Severity::kWarning,
                   format_text("the options give an initializer '{}', but the model has none", name));
    }
  }

 private:
  using Initializers = std::unordered_map<std::string_view, ConstantPtr>;

  /// Counts one level of subgraphs and function calls. Everything that walks a graph recurses into its subgraphs, so
  /// their depth must not be the file's to choose.
  class Nesting {
   public:
    Nesting(size_t& depth, size_t limit) : depth_(depth) {
      if (depth >= limit) {
        fail(ErrorCode::kUnsupported, "subgraphs and functions are nested deeper than the limit 'nesting', {}", limit);
      }
      ++depth_;
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    size_t& depth_;
  };

  bool has_overridable_initializers() const { return proto_.metadata.ir_version >= kIrWithOverridableInitializers; }

  // Kernels trust what is known of an input, so it must hold for the input's default too.
  static void reconcile(ValueSpec& spec, const Constant& value) {
    require(spec.type == DataType::kUndefined || spec.type == value.type(),
            "input '{}' is declared as {}, but its initializer holds {}", spec.name, spec.type_name(), value.type());
    spec.kind = ValueKind::kTensor;
    spec.type = value.type();
    const auto fits = [](const Dimension& declared, int64_t size) {
      return declared.size == Dimension::kDynamic || declared.size == size;
    };
    if (spec.shape && !std::ranges::equal(*spec.shape, value.shape(), fits)) spec.shape.reset();
  }

  Initializers read_initializers(const GraphProto& proto) {
    Initializers initializers(proto.initializers.size());
    const auto add = [&](NamedConstant tensor) {
      check_cancellation();
      if (filter_ && !filter_(tensor.name, tensor.constant->shape())) left_out_.insert(tensor.constant);
      if (replacements_ && replacements_->contains(tensor.name)) replaced_.insert(tensor.name);
      initializers[tensor.name] = std::move(tensor.constant);
    };
    for (const Encoded message : proto.initializers) add(read_tensor(message, source_, replacements_));
    for (const Encoded message : proto.sparse_initializers) add(read_sparse_tensor(message, source_, limits_));
    return initializers;
  }

  void import_body(const GraphProto& proto, const Initializers& initializers, Scope& scope, const Call* call) {
    Graph& graph = scope.graph();
    graph.name = proto.name;
    graph.limits = limits_;
    for (const auto& [name, constant] : initializers) {
      scope.define(name, left_out_.contains(constant) ? add_missing_weight(graph, std::string(name), *constant)
                                                      : graph.add_constant(constant, std::string(name)));
    }
    import_nodes(proto.nodes, scope, call);
    for (const ValueSpec& output : proto.outputs) {
      Edge* edge = scope.find(output.name);
      require(edge != nullptr, "nothing computes the output '{}'", output.name);
      graph.add_output(edge);
    }
    if (needs_sorting_) graph.sort();
  }

  std::shared_ptr<Graph> import_subgraph(const Operation& owner, const BoundAttribute& attribute, Captures& captures,
                                         size_t& own_inputs) {
    const Nesting nesting(depth_, limits_.nesting);
    const GraphProto proto = read_graph_attribute(attribute.proto);
    Initializers initializers = read_initializers(proto);
    auto graph = std::make_shared<Graph>();
    for (const ValueSpec& input : proto.inputs) {
      if (has_overridable_initializers()) initializers.erase(input.name);
      if (initializers.contains(input.name)) continue;
      // Declared shapes are hints, but only they tell whether a Loop's counter and condition are scalars or vectors.
      const bool is_control = owner.is("Loop") && graph->inputs().size() < 2;
      graph->add_input(input.name, is_control ? ValueInfo::of(input) : ValueInfo::of(input).without_shape());
    }
    own_inputs = graph->inputs().size();
    Scope scope(*graph, &captures, own_inputs);
    for (Edge* input : graph->inputs()) scope.define(input->name, input);
    import_body(proto, initializers, scope, attribute.origin);
    return graph;
  }

  void import_nodes(const std::vector<NodeProto>& nodes, Scope& scope, const Call* call) {
    for (const NodeProto& node : nodes) {
      for (const std::string_view output : node.outputs) scope.declare(output);
    }
    for (const NodeProto& node : nodes) {
      check_cancellation();
      try {
        const size_t older_edges = scope.graph().edge_count();
        const std::vector<Edge*> results = import_node(node, scope, call);
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          if (node.outputs[i].empty()) continue;
          require(i < results.size(), "it has {} outputs, but may have at most {}", node.outputs.size(), i);
          // The result of a call goes by the caller's name for it, and not by the function's.
          if (results[i] && (results[i]->name.empty() ||
                             (results[i]->producer() && std::cmp_greater_equal(results[i]->id(), older_edges)))) {
            results[i]->name = call ? format_text("{}/{}", call->name, node.outputs[i]) : std::string(node.outputs[i]);
          }
          scope.define(node.outputs[i], results[i]);
        }
      } catch (...) {
        rethrow_with_context(describe({.op_type = std::string(node.op_type), .name = name_of(node, nullptr)}));
      }
    }
    needs_sorting_ = needs_sorting_ || scope.has_forward_references();
  }

  std::vector<Edge*> import_node(const NodeProto& node, Scope& scope, const Call* call) {
    require(!node.op_type.empty(), "it names no operator");
    std::vector<BoundAttribute> attributes = bind_attributes(node, call);
    std::vector<Edge*> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), [&](std::string_view name) { return scope.find(name); });

    if (const auto found = functions_.find({node.domain, node.op_type, node.overload}); found != functions_.end()) {
      return inline_call({*found->second, std::move(attributes), name_of(node, call), call}, inputs, scope.graph());
    }
    if (node.domain.empty() && node.op_type == "Constant") {
      require(attributes.size() == 1, "it needs exactly one attribute, but has {}", attributes.size());
      return {scope.graph().add_constant(read_constant_attribute(attributes[0].proto, source_, limits_))};
    }

    // Kernels trust the form of these, which only the passes make.
    require(node.domain != kFusedDomain || !Registry::instance().find(node.domain, node.op_type),
            "the operator is internal to Ferrule");
    while (!inputs.empty() && inputs.back() == nullptr && !takes_captures(attributes)) inputs.pop_back();
    Operation operation{
        .op_type = std::string(node.op_type), .domain = std::string(node.domain), .name = name_of(node, call)};
    add_attributes(operation, inputs, attributes, scope);
    Graph& graph = scope.graph();
    std::vector<Edge*> outputs(node.outputs.size());
    std::ranges::transform(node.outputs, outputs.begin(),
                           [&](std::string_view name) { return name.empty() ? nullptr : graph.add_edge(); });
    Node& added = graph.add_node(std::move(operation), std::move(inputs), std::move(outputs));
    return upgrade(graph, added, opset_of(node.domain, call));
  }

  // Loop and Scan count their inputs from the front, and so keep even omitted ones.
  static bool takes_captures(const std::vector<BoundAttribute>& attributes) {
    return std::ranges::any_of(attributes, [](const auto& bound) { return bound.proto.type == AttributeType::kGraph; });
  }

  void add_attributes(Operation& operation, std::vector<Edge*>& inputs, const std::vector<BoundAttribute>& attributes,
                      Scope& scope) {
    Captures captures(scope);
    std::vector<std::pair<std::shared_ptr<Graph>, size_t>> subgraphs;
    for (const BoundAttribute& attribute : attributes) {
      if (attribute.proto.type == AttributeType::kGraph) {
        auto& [subgraph, own_inputs] = subgraphs.emplace_back();
        subgraph = import_subgraph(operation, attribute, captures, own_inputs);
        operation.attributes.set({attribute.proto.name, subgraph});
      } else if (auto content = read_attribute(attribute.proto, source_, limits_)) {
        operation.attributes.set({attribute.proto.name, std::move(*content)});
      }
    }
    for (const auto& [subgraph, own_inputs] : subgraphs) captures.add_inputs(*subgraph, own_inputs);
    inputs.insert(inputs.end(), captures.edges().begin(), captures.edges().end());
    operation.num_captures = captures.edges().size();
  }

  std::vector<Edge*> inline_call(Call call, const std::vector<Edge*>& arguments, Graph& graph) {
    const FunctionProto& function = call.function;
    for (const Call* outer = call.caller; outer != nullptr; outer = outer->caller) {
      require(&outer->function != &function, "the function '{}' calls itself", function.name);
    }
    const Nesting nesting(depth_, limits_.nesting);
    inlined_nodes_ += function.nodes.size();
    // A few functions that each call the next one twice would otherwise fill the memory.
    if (inlined_nodes_ > limits_.inlined_nodes) {
      fail(ErrorCode::kUnsupported, "the functions expand to more nodes than the limit 'inlined_nodes', {}",
           limits_.inlined_nodes);
    }
    require(arguments.size() <= function.inputs.size(), "it has {} inputs, but the function takes {}", arguments.size(),
            function.inputs.size());
    // A search finds the attributes that the caller gave before these.
    for (const AttributeProto& fallback : function.defaults) call.attributes.push_back({fallback, &call});

    Scope scope(graph);
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      scope.define(function.inputs[i], i < arguments.size() ? arguments[i] : nullptr);
    }
    import_nodes(function.nodes, scope, &call);
    std::vector<Edge*> results(function.outputs.size());
    std::ranges::transform(function.outputs, results.begin(), [&](std::string_view name) { return scope.find(name); });
    return results;
  }

  int64_t opset_of(std::string_view domain, const Call* call) const {
    for (const Opsets* opsets : {call ? &call->function.opsets : &proto_.opsets, &proto_.opsets}) {
      if (const auto found = opsets->find(domain); found != opsets->end()) return found->second;
    }
    // Only the standard operators differ enough between versions for a guess to be dangerous.
    require(!domain.empty(), "the model does not import the standard operator set");
    return kNewestOpset;
  }

  const ModelProto& proto_;
  ByteSource& source_;
  const WeightFilter& filter_;
  const Limits& limits_;
  const TensorsByName* replacements_;
  std::set<std::string_view> replaced_;
  std::unordered_set<ConstantPtr> left_out_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions_;
  size_t inlined_nodes_ = 0;
  size_t depth_ = 0;
  bool needs_sorting_ = false;
};

}  // namespace

Model import_model(const ModelProto& proto, ByteSource& source, const ImportOptions& options, const Logger& logger) {
  Importer importer(proto, source, options);
  Model model = importer.import_model();
  importer.warn_of_unused_replacements(logger);
  return model;
}

}  // namespace ferrule::onnx
