// The structural messages of an ONNX file, each parsed one level deep. All text points into the file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferrule/model_info.h"
#include "onnx/schema.h"

namespace ferrule::onnx {

/// A message that is still in its wire format.
using Encoded = std::string_view;
/// Versions by domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct AttributeProto {
  std::string_view name;
  AttributeType type = AttributeType::kUndefined;
  std::string_view reference;  ///< In a function, the attribute of the call that stands for this one.
  Encoded message;             ///< The whole attribute, from which its value is read.
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct GraphProto {
  std::string_view name;
  std::string_view description;
  std::vector<NodeProto> nodes;
  std::vector<Encoded> initializers;
  std::vector<Encoded> sparse_initializers;
  std::vector<ValueSpec> inputs;
  std::vector<ValueSpec> outputs;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  ModelMetadata metadata;
  Opsets opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
};

ModelProto parse_model(Encoded message);
GraphProto parse_graph(Encoded message);
/// A TypeProto. One that Ferrule has no values for, such as a sequence of sequences, is of unknown kind.
ValueSpec parse_type(Encoded message);
/// A key and its value.
std::pair<std::string_view, std::string_view> parse_entry(Encoded message);

}  // namespace ferrule::onnx
