// The operators outside the standard that ONNX Runtime's tools write into models. Most expand into standard ones.
#pragma once

#include "core/check.h"
#include "ops/registry.h"

namespace ferrule {

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

void add_contrib_block_quantized_ops(Registry& registry);
void add_contrib_decoder_ops(Registry& registry);
void add_contrib_fusion_ops(Registry& registry);
void add_contrib_quantized_ops(Registry& registry);
void add_contrib_tokenizer_ops(Registry& registry);
void add_contrib_transformer_ops(Registry& registry);

inline void add_contrib_ops(Registry& registry) {
  add_contrib_block_quantized_ops(registry);
  add_contrib_decoder_ops(registry);
  add_contrib_fusion_ops(registry);
  add_contrib_quantized_ops(registry);
  add_contrib_tokenizer_ops(registry);
  add_contrib_transformer_ops(registry);
}

inline void refuse_if(bool condition, std::string_view what) {
  if (condition) fail(ErrorCode::kUnsupported, "{} is not supported", what);
}

/// The rank of an input on which an expansion depends. Throws kUnsupported if it is not known.
inline int required_rank(const Edge* edge, std::string_view what) {
  if (!edge->info.shape) fail(ErrorCode::kUnsupported, "the rank of {} must be known when the model is loaded", what);
  return static_cast<int>(edge->info.shape->size());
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
