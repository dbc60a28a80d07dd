#pragma once

#include <optional>

#include "ferrule/limits.h"
#include "graph/attributes.h"
#include "onnx/byte_source.h"
#include "onnx/messages.h"

namespace ferrule::onnx {

/// The value of an attribute that is not a graph. Absent for the kinds of list that no operator takes.
std::optional<Attribute::Content> read_attribute(const AttributeProto& attribute, ByteSource& source,
                                                 const Limits& limits);

/// The graph that an attribute holds.
GraphProto read_graph_attribute(const AttributeProto& attribute);

/// The tensor that the attribute of a Constant node stands for.
ConstantPtr read_constant_attribute(const AttributeProto& attribute, ByteSource& source, const Limits& limits);

}  // namespace ferrule::onnx
