// The operators outside the standard that ONNX Runtime's tools write into models. Most expand into standard ones.
#pragma once

#include "core/check.h"
#include "ops/registry.h"

namespace ferrule {

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

void add_contrib_alias_ops(Registry& registry);
void add_contrib_block_quantized_ops(Registry& registry);
void add_contrib_decoder_ops(Registry& registry);
void add_contrib_experts_ops(Registry& registry);
void add_contrib_fusion_ops(Registry& registry);
void add_contrib_linear_attention_ops(Registry& registry);
void add_contrib_quantized_ops(Registry& registry);
void add_contrib_tokenizer_ops(Registry& registry);
void add_contrib_transformer_ops(Registry& registry);

inline void add_contrib_ops(Registry& registry) {
  add_contrib_alias_ops(registry);
  add_contrib_block_quantized_ops(registry);
  add_contrib_decoder_ops(registry);
  add_contrib_experts_ops(registry);
  add_contrib_fusion_ops(registry);
  add_contrib_linear_attention_ops(registry);
  add_contrib_quantized_ops(registry);
  add_contrib_tokenizer_ops(registry);
  add_contrib_transformer_ops(registry);
}

inline void add_expansion(Registry& registry, std::string_view name, Arity inputs, decltype(OpDef::expand) expand,
                          std::string_view attributes = {}, Arity outputs = 1) {
  registry.add({.domain = kMicrosoftDomain,
                .name = name,
                .inputs = inputs,
                .outputs = outputs,
                .attributes = attributes,
                .expand = expand});
}

/// For an operator that means what the standard one of its name does.
inline std::vector<Edge*> expand_to_standard(const GraphBuilder& build, const Node& node) {
  return {build.op(node.op_type, node.inputs(), node.attributes)};
}

inline void refuse_if(bool condition, std::string_view what) {
  if (condition) fail(ErrorCode::kUnsupported, "{} is not supported", what);
}

/// The rank of an input on which an expansion depends. Throws kUnsupported if it is not known.
inline int required_rank(const Edge* edge, std::string_view what) {
  if (!edge->info.shape) fail(ErrorCode::kUnsupported, "the rank of {} must be known when the model is loaded", what);
  return static_cast<int>(edge->info.shape->size());
}

/// The same for the size of an axis.
inline int64_t required_size(const Edge* edge, int64_t axis, std::string_view what) {
  const Dim size = edge->info.dim(axis);
  if (!size.is_constant()) fail(ErrorCode::kUnsupported, "{} must be known when the model is loaded", what);
  return size.value();
}

inline Edge* required_input(const Node& node, size_t index) {
  if (node.input(index) == nullptr) fail(ErrorCode::kInvalidModel, "input {} is missing", index);
  return node.input(index);
}

/// A Cast, unless `x` is omitted or has that type.
inline Edge* as_type(const GraphBuilder& build, Edge* x, DataType type) {
  return !x || x->info.type == type ? x : build.cast(x, type);
}

/// `x + addend`, or `x` if the addend is omitted.
inline Edge* add_optional(const GraphBuilder& build, Edge* x, Edge* addend) {
  return addend ? build.op("Add", {x, addend}) : x;
}

inline Attributes without(Attributes attributes, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) attributes.erase(name);
  return attributes;
}

}  // namespace ferrule
