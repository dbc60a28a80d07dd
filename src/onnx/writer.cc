#include "onnx/writer.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/check.h"
#include "core/os/paths.h"
#include "ferrule/version.h"
#include "onnx/target_opsets.h"
#include "onnx/tensor_writer.h"

namespace ferrule::onnx {
namespace {

MessageWriter encode_tensor_type(DataType type, const std::optional<std::vector<Dimension>>& shape) {
  MessageWriter tensor;
  tensor.integer(TensorTypeField::kElementType, static_cast<int64_t>(type));
  if (shape) {
    MessageWriter dims;
    for (const Dimension& dimension : *shape) {
      MessageWriter dim;
      if (dimension.size != Dimension::kDynamic) {
        dim.integer(DimField::kValue, dimension.size);
      } else if (!dimension.name.empty()) {
        dim.bytes(DimField::kParam, dimension.name);
      }
      if (!dimension.denotation.empty()) dim.bytes(DimField::kDenotation, dimension.denotation);
      dims.message(ShapeField::kDim, dim);
    }
    tensor.message(TensorTypeField::kShape, dims);
  }
  return MessageWriter().message(TypeField::kTensor, tensor);
}

MessageWriter encode_type(const ValueSpec& spec) {
  const auto container = [](uint32_t field, const MessageWriter& content) {
    return MessageWriter().message(field, MessageWriter().message(ContainerTypeField::kElementType, content));
  };
  MessageWriter type = encode_tensor_type(spec.type, spec.shape);
  if (spec.kind == ValueKind::kMap || spec.kind == ValueKind::kSequenceOfMaps) {
    MessageWriter map;
    map.integer(MapTypeField::kKeyType, static_cast<int64_t>(spec.key_type)).message(MapTypeField::kValueType, type);
    type = MessageWriter().message(TypeField::kMap, map);
  }
  if (spec.kind == ValueKind::kSequence || spec.kind == ValueKind::kSequenceOfMaps) {
    type = container(TypeField::kSequence, type);
  }
  return spec.is_optional ? container(TypeField::kOptional, type) : type;
}

MessageWriter encode_value_info(const ValueSpec& spec) {
  MessageWriter info;
  info.bytes(ValueInfoField::kName, spec.name);
  if (spec.kind != ValueKind::kUnknown && spec.type != DataType::kUndefined) {
    info.message(ValueInfoField::kType, encode_type(spec));
  }
  return info;
}

/// Hands out each name once.
class UniqueNames {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }

  std::string make(const std::string& wish, std::string_view fallback) {
    const std::string stem = wish.empty() ? std::string(fallback) : wish;
    std::string name = stem;
    while (!taken_.insert(name).second) name = format_text("{}_{}", stem, ++serial_);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  int64_t serial_ = 0;
};

class ModelEncoder {
 public:
  ModelEncoder(const Model& model, ExternalData* external, bool hoists_weights = true)
      : model_(model), external_(external), hoists_weights_(hoists_weights) {}

  MessageWriter encode(const Opsets& opsets) {
    const ModelMetadata& metadata = model_.metadata;
    opset_ = opsets.at("");
    MessageWriter message;
    message.integer(ModelField::kIrVersion, ir_version_for(opset_))
        .bytes(ModelField::kProducerName, "ferrule")
        .bytes(ModelField::kProducerVersion, version())
        .bytes(ModelField::kDomain, metadata.domain)
        .integer(ModelField::kModelVersion, metadata.version)
        .bytes(ModelField::kDocString, metadata.description)
        .message(ModelField::kGraph, encode_main_graph());
    for (const auto& [domain, opset] : opsets) {
      message.message(ModelField::kOpsetImport,
                      MessageWriter().bytes(OpsetField::kDomain, domain).integer(OpsetField::kVersion, opset));
    }
    for (const auto& [key, value] : metadata.custom)
      message.message(ModelField::kMetadataProps, encode_entry(key, value));
    return message;
  }

 private:
  /// A graph that is being encoded, with the names that its edges have in the file.
  struct GraphState {
    MessageWriter message;
    std::unordered_map<const Edge*, std::string> names;
  };

  MessageWriter encode_main_graph() {
    const Graph& graph = model_.graph;
    GraphState state;
    size_t position = 0;
    for (const std::vector<ValueSpec>* specs : {&model_.inputs, &model_.overridable_initializers}) {
      for (const ValueSpec& spec : *specs) {
        value_names_.reserve(spec.name);
        state.names[graph.inputs().at(position++)] = spec.name;
        state.message.message(GraphField::kInput, encode_value_info(spec));
      }
    }
    for (size_t i = 0; i < model_.defaults.size(); ++i) {
      add_initializer(state.message, model_.defaults[i], model_.overridable_initializers[i].name);
    }
    std::vector<ValueSpec> outputs = model_.outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      value_names_.reserve(outputs[i].name);
      if (outputs[i].type == DataType::kUndefined) outputs[i] = spec_of(graph.outputs()[i]->info, outputs[i].name);
    }
    encode_body(graph, model_.metadata.graph_name, outputs, state);
    for (const auto& [constant, name] : shared_weights_) add_initializer(state.message, constant, name);
    return state.message.bytes(GraphField::kDocString, model_.metadata.graph_description);
  }

  // The captured inputs go by the names that they have outside.
  MessageWriter encode_subgraph(const Graph& graph, std::span<const std::string> captures) {
    GraphState state;
    const size_t own_inputs = graph.inputs().size() - captures.size();
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const Edge* input = graph.inputs()[i];
      const std::string& name = state.names[input] =
          i < own_inputs ? value_names_.make(input->name, "input") : captures[i - own_inputs];
      if (i < own_inputs) state.message.message(GraphField::kInput, encode_value_info(spec_of(input->info, name)));
    }
    std::vector<ValueSpec> outputs;
    outputs.reserve(graph.outputs().size());
    for (const Edge* edge : graph.outputs())
      outputs.push_back(spec_of(edge->info, value_names_.make(edge->name, "output")));
    encode_body(graph, graph.name, outputs, state);
    return state.message;
  }

  void encode_body(const Graph& graph, const std::string& name, const std::vector<ValueSpec>& outputs,
                   GraphState& state) {
    state.message.bytes(GraphField::kName, name.empty() ? "graph" : name);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (graph.outputs()[i]->producer()) state.names.try_emplace(graph.outputs()[i], outputs[i].name);
    }
    for (const Node& node : graph.nodes()) {
      encode_node(node, names_of(node.inputs(), state), names_of(node.outputs(), state), state);
    }
    // An output that is an input, a constant or another output needs a node to give it its name.
    std::unordered_set<std::string_view> written;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string source = name_of(graph.outputs()[i], state);
      if (written.insert(outputs[i].name).second && source != outputs[i].name) {
        encode_node({.op_type = "Identity"}, {source}, {outputs[i].name}, state);
      }
      state.message.message(GraphField::kOutput, encode_value_info(outputs[i]));
    }
  }

  void encode_node(const Operation& operation, std::vector<std::string> inputs, const std::vector<std::string>& outputs,
                   GraphState& state) {
    const std::vector<std::string> captures(inputs.end() - static_cast<ptrdiff_t>(operation.num_captures),
                                            inputs.end());
    inputs.resize(inputs.size() - captures.size());
    MessageWriter node;
    for (const std::string& input : inputs) node.bytes(NodeField::kInput, input);
    for (const std::string& output : outputs) node.bytes(NodeField::kOutput, output);
    node.bytes(NodeField::kName, node_names_.make(operation.name, operation.op_type))
        .bytes(NodeField::kOpType, operation.op_type);
    if (!operation.domain.empty()) node.bytes(NodeField::kDomain, operation.domain);
    const auto write = [&](const Attribute& attribute) {
      node.message(NodeField::kAttribute, encode_attribute(attribute, captures));
    };
    std::ranges::for_each(operation.attributes, write);
    if (operation.is("HammingWindow") && opset_ >= kOpsetOfRoundedHamming) {
      if (!operation.attributes.has("alpha")) write({"alpha", Attribute::Content(25.0F / 46)});
      if (!operation.attributes.has("beta")) write({"beta", Attribute::Content(21.0F / 46)});
    }
    state.message.message(GraphField::kNode, node);
  }

  MessageWriter encode_attribute(const Attribute& attribute, std::span<const std::string> captures) {
    MessageWriter message;
    message.bytes(AttributeField::kName, attribute.name);
    const auto add_content = [&]<class T>(const T& content) {
      if constexpr (std::is_same_v<T, int64_t>) {
        message.integer(AttributeField::kInt, content);
        return AttributeType::kInt;
      } else if constexpr (std::is_same_v<T, float>) {
        message.real(AttributeField::kFloat, content);
        return AttributeType::kFloat;
      } else if constexpr (std::is_same_v<T, std::string>) {
        message.bytes(AttributeField::kString, content);
        return AttributeType::kString;
      } else if constexpr (std::is_same_v<T, Tensor>) {
        message.message(AttributeField::kTensor, encode_tensor(Constant::of(content), ""));
        return AttributeType::kTensor;
      } else if constexpr (std::is_same_v<T, std::shared_ptr<Graph>>) {
        message.message(AttributeField::kGraph, encode_subgraph(*content, captures));
        return AttributeType::kGraph;
      } else if constexpr (std::is_same_v<T, ValueInfo>) {
        message.message(AttributeField::kTypeProto, encode_type(spec_of(content)));
        return AttributeType::kTypeProto;
      } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
        for (const int64_t item : content) message.integer(AttributeField::kInts, item);
        return AttributeType::kInts;
      } else if constexpr (std::is_same_v<T, std::vector<float>>) {
        for (const float item : content) message.real(AttributeField::kFloats, item);
        return AttributeType::kFloats;
      } else {
        for (const std::string& item : content) message.bytes(AttributeField::kStrings, item);
        return AttributeType::kStrings;
      }
    };
    const AttributeType type = std::visit(add_content, attribute.content);
    return message.integer(AttributeField::kType, static_cast<int64_t>(type));
  }

  std::vector<std::string> names_of(const std::vector<Edge*>& edges, GraphState& state) {
    std::vector<std::string> names(edges.size());
    std::ranges::transform(edges, names.begin(), [&](const Edge* edge) { return name_of(edge, state); });
    return names;
  }

  // A constant becomes an initializer when it is first named.
  std::string name_of(const Edge* edge, GraphState& state) {
    if (edge == nullptr) return {};
    const ConstantPtr& constant = edge->constant();
    if (hoists_weights_ && constant && constant->byte_size() > Constant::kSmallBytes) return shared_weight_name(*edge);
    const auto [entry, is_new] = state.names.try_emplace(edge);
    if (is_new) entry->second = value_names_.make(edge->name, constant ? "constant" : "value");
    if (is_new && constant) add_initializer(state.message, constant, entry->second);
    return entry->second;
  }

  // Several subgraphs may hold one weight. The main graph stores it once for all of them.
  std::string shared_weight_name(const Edge& edge) {
    const auto [entry, is_new] = shared_weight_positions_.try_emplace(edge.constant().get(), shared_weights_.size());
    if (is_new) shared_weights_.emplace_back(edge.constant(), value_names_.make(edge.name, "weight"));
    return shared_weights_[entry->second].second;
  }

  void add_initializer(MessageWriter& graph, const ConstantPtr& constant, std::string_view name) {
    graph.message(GraphField::kInitializer, encode_tensor(constant, name, external_));
  }

  const Model& model_;
  ExternalData* external_;
  bool hoists_weights_;
  int64_t opset_ = 0;
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::vector<std::pair<ConstantPtr, std::string>> shared_weights_;
  std::unordered_map<const Constant*, size_t> shared_weight_positions_;
};

void write_message(const MessageWriter& message, const std::filesystem::path& path) {
  OutputFile file(path);
  message.write_to(file);
  file.commit();
}

// Two files cannot be replaced at once, and an earlier model must never meet the new data. So that first takes a name
// which nothing refers to, and the usual one only once the earlier model is gone.
void write_with_external_data(const Model& model, const Opsets& opsets, const std::filesystem::path& path) {
  const auto name = [&](int number) {
    return path_named(format_text(number == 0 ? "{}.data" : "{}.{}.data", path_text(path), number));
  };
  const auto message_for = [&](ExternalData& data) { return ModelEncoder(model, &data).encode(opsets); };
  std::error_code error;
  int number = 0;
  while (std::filesystem::exists(name(number), error)) ++number;
  const std::filesystem::path free = name(number);
  const std::filesystem::path usual = name(0);

  ExternalData data(path_text(free.filename()));
  OutputFile file(path);
  message_for(data).write_to(file);
  OutputFile data_file(free);
  data.write_to(data_file);
  data_file.commit();
  file.commit();
  if (free == usual) return;

  std::filesystem::remove(usual, error);
  std::filesystem::create_hard_link(free, usual, error);
  if (error) return;
  ExternalData renamed(path_text(usual.filename()));
  write_message(message_for(renamed), path);
  std::filesystem::remove(free, error);
}

}  // namespace

std::string encode_model(const Model& model, ExternalData& weights) {
  StringSink sink;
  ModelEncoder(model, &weights, /*hoists_weights=*/false).encode(target_opsets(model, std::nullopt)).write_to(sink);
  return std::move(sink.text);
}

int64_t write_model(const Model& model, const std::filesystem::path& path, const WriteOptions& options) {
  const Opsets opsets = target_opsets(model, options.opset);
  if (const MessageWriter whole = ModelEncoder(model, nullptr).encode(opsets); whole.size() <= options.largest_file) {
    write_message(whole, path);
  } else {
    write_with_external_data(model, opsets, path);
  }
  return opsets.at("");
}

}  // namespace ferrule::onnx
