#include "onnx/messages.h"

#include "core/data_type.h"
#include "onnx/wire.h"

namespace ferrule::onnx {
namespace {

// An optional sequence of maps of tensors is the deepest type that has values.
constexpr int kDeepestType = 4;

std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

DataType declared_type(int64_t code) { return code == 0 ? DataType::kUndefined : data_type_from_code(code); }

std::string_view last_field(Encoded message, uint64_t number) {
  std::string_view bytes;
  for (Fields field(message); field.next();) {
    if (field.number() == number) bytes = field.bytes();
  }
  return bytes;
}

std::vector<Dimension> parse_shape(Encoded message) {
  std::vector<Dimension> shape;
  for (Fields dim(message); dim.next();) {
    if (dim.number() != ShapeField::kDim) continue;
    Dimension& dimension = shape.emplace_back();
    for (Fields field(dim.bytes()); field.next();) {
      if (field.number() == DimField::kValue) dimension.size = std::max(field.integer(), Dimension::kDynamic);
      if (field.number() == DimField::kParam) dimension.name = field.bytes();
      if (field.number() == DimField::kDenotation) dimension.denotation = field.bytes();
    }
  }
  return shape;
}

ValueSpec parse_tensor_type(Encoded message) {
  ValueSpec spec;
  for (Fields field(message); field.next();) {
    if (field.number() == TensorTypeField::kElementType) spec.type = declared_type(field.integer());
    if (field.number() == TensorTypeField::kShape) spec.shape = parse_shape(field.bytes());
  }
  return spec;
}

ValueSpec parse_nested_type(Encoded message, int depth);

ValueSpec parse_map_type(Encoded message, int depth) {
  const ValueSpec values = parse_nested_type(last_field(message, MapTypeField::kValueType), depth + 1);
  if (values.kind != ValueKind::kTensor) return {.kind = ValueKind::kUnknown};
  ValueSpec spec{.kind = ValueKind::kMap, .type = values.type};
  for (Fields field(message); field.next();) {
    if (field.number() == MapTypeField::kKeyType) spec.key_type = declared_type(field.integer());
  }
  return spec;
}

ValueSpec sequence_of(ValueSpec item) {
  if (item.kind != ValueKind::kTensor && item.kind != ValueKind::kMap) return {.kind = ValueKind::kUnknown};
  item.kind = item.kind == ValueKind::kMap ? ValueKind::kSequenceOfMaps : ValueKind::kSequence;
  item.shape.reset();
  return item;
}

ValueSpec parse_nested_type(Encoded message, int depth) {
  ValueSpec spec{.kind = ValueKind::kUnknown};
  if (depth > kDeepestType) return spec;
  for (Fields field(message); field.next();) {
    const auto content = [&] {
      return parse_nested_type(last_field(field.bytes(), ContainerTypeField::kElementType), depth + 1);
    };
    switch (field.number()) {
      case TypeField::kTensor: spec = parse_tensor_type(field.bytes()); break;
      case TypeField::kMap: spec = parse_map_type(field.bytes(), depth); break;
      case TypeField::kSequence: spec = sequence_of(content()); break;
      case TypeField::kOptional:
        spec = content();
        spec.is_optional = true;
        break;
      default: break;
    }
  }
  return spec;
}

ValueSpec parse_value_info(Encoded message) {
  ValueSpec spec = parse_type(last_field(message, ValueInfoField::kType));
  spec.name = last_field(message, ValueInfoField::kName);
  return spec;
}

AttributeProto parse_attribute(Encoded message) {
  AttributeProto attribute;
  attribute.message = message;
  // The oldest files give no type. The fields that hold the values come in the order of the types.
  AttributeType implied = AttributeType::kUndefined;
  for (Fields field(message); field.next();) {
    const uint64_t number = field.number();
    if (number == AttributeField::kName) attribute.name = field.bytes();
    if (number == AttributeField::kReference) attribute.reference = field.bytes();
    if (number == AttributeField::kType) attribute.type = static_cast<AttributeType>(field.integer());
    if (number >= AttributeField::kFloat && number <= AttributeField::kStrings) {
      implied = static_cast<AttributeType>(number - 1);
    }
  }
  if (attribute.type == AttributeType::kUndefined) attribute.type = implied;
  return attribute;
}

NodeProto parse_node(Encoded message) {
  NodeProto node;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case NodeField::kInput: node.inputs.push_back(field.bytes()); break;
      case NodeField::kOutput: node.outputs.push_back(field.bytes()); break;
      case NodeField::kName: node.name = field.bytes(); break;
      case NodeField::kOpType: node.op_type = field.bytes(); break;
      case NodeField::kAttribute: node.attributes.push_back(parse_attribute(field.bytes())); break;
      case NodeField::kDomain: node.domain = canonical_domain(field.bytes()); break;
      case NodeField::kOverload: node.overload = field.bytes(); break;
      default: break;
    }
  }
  return node;
}

void add_opset(Encoded message, Opsets& opsets) {
  int64_t& version = opsets[std::string(canonical_domain(last_field(message, OpsetField::kDomain)))];
  for (Fields field(message); field.next();) {
    // Of several imports of one domain, the highest counts.
    if (field.number() == OpsetField::kVersion) version = std::max(version, field.integer());
  }
}

FunctionProto parse_function(Encoded message) {
  FunctionProto function;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case FunctionField::kName: function.name = field.bytes(); break;
      case FunctionField::kDomain: function.domain = canonical_domain(field.bytes()); break;
      case FunctionField::kOverload: function.overload = field.bytes(); break;
      case FunctionField::kInput: function.inputs.push_back(field.bytes()); break;
      case FunctionField::kOutput: function.outputs.push_back(field.bytes()); break;
      case FunctionField::kAttributeDefault: function.defaults.push_back(parse_attribute(field.bytes())); break;
      case FunctionField::kNode: function.nodes.push_back(parse_node(field.bytes())); break;
      case FunctionField::kOpsetImport: add_opset(field.bytes(), function.opsets); break;
      default: break;
    }
  }
  return function;
}

}  // namespace

ModelProto parse_model(Encoded message) {
  ModelProto model;
  ModelMetadata& metadata = model.metadata;
  std::optional<Encoded> graph;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case ModelField::kIrVersion: metadata.ir_version = field.integer(); break;
      case ModelField::kProducerName: metadata.producer_name = field.bytes(); break;
      case ModelField::kProducerVersion: metadata.producer_version = field.bytes(); break;
      case ModelField::kDomain: metadata.domain = field.bytes(); break;
      case ModelField::kModelVersion: metadata.version = field.integer(); break;
      case ModelField::kDocString: metadata.description = field.bytes(); break;
      case ModelField::kGraph: graph = field.bytes(); break;
      case ModelField::kOpsetImport: add_opset(field.bytes(), model.opsets); break;
      case ModelField::kMetadataProps: metadata.custom.emplace(parse_entry(field.bytes())); break;
      case ModelField::kFunctions: model.functions.push_back(parse_function(field.bytes())); break;
      default: break;
    }
  }
  if (!graph) fail(ErrorCode::kInvalidModel, "it holds no graph");
  constexpr int64_t kIrWithOpsets = 3;
  if (metadata.ir_version < kIrWithOpsets) model.opsets.try_emplace("", 1);
  require(!model.opsets.empty(), "it imports no operator set; it may be cut short");
  model.graph = parse_graph(*graph);
  metadata.graph_name = model.graph.name;
  metadata.graph_description = model.graph.description;
  metadata.opsets.insert(model.opsets.begin(), model.opsets.end());
  return model;
}

GraphProto parse_graph(Encoded message) {
  GraphProto graph;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case GraphField::kNode: graph.nodes.push_back(parse_node(field.bytes())); break;
      case GraphField::kName: graph.name = field.bytes(); break;
      case GraphField::kDocString: graph.description = field.bytes(); break;
      case GraphField::kInitializer: graph.initializers.push_back(field.bytes()); break;
      case GraphField::kSparseInitializer: graph.sparse_initializers.push_back(field.bytes()); break;
      case GraphField::kInput: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case GraphField::kOutput: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      default: break;
    }
  }
  return graph;
}

ValueSpec parse_type(Encoded message) { return parse_nested_type(message, 1); }

std::pair<std::string_view, std::string_view> parse_entry(Encoded message) {
  return {last_field(message, EntryField::kKey), last_field(message, EntryField::kValue)};
}

}  // namespace ferrule::onnx
