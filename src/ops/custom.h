// Operators that users define, and the public form of attributes.
#pragma once

#include "ferrule/custom_operator.h"
#include "graph/model.h"

namespace ferrule {

bool is_custom(const Node& node);

Attributes to_attributes(const AttributeMap& attributes);
/// An operator of another domain is named as in "com.microsoft.FusedConv".
Operation operation_named(std::string_view op_type, const AttributeMap& attributes);

/// Has the nodes of these operators, in subgraphs too, run the user's functions. One that takes the place of a built-in
/// operator moves to a domain of its own, so that no rewrite and no kernel mistakes it for that. Of two operators with
/// one name, the later counts. Factories are told what `model` declares.
void resolve_custom_operators(Graph& graph, std::span<const CustomOperator> operators, const Model* model = nullptr);

}  // namespace ferrule
