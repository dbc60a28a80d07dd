// Causal attention over a paged KV cache, for several sequences at once. Their new tokens lie end to end, in queries,
// keys and values of [1, heads, tokens, head size]. The node appends those keys and values to the cache, and attends.
//
// All that differs from one step to the next is in a PagedStep, whose bytes are an input. So a plan depends on the
// number of tokens alone. Only a Generator builds the node.
#pragma once

#include "core/paged_batch.h"
#include "graph/builder.h"
#include "ops/registry.h"

namespace ferrule {

struct PagedAttentionInputs {
  enum Position : uint8_t { kQueries, kKeys, kValues, kBatch, kSinks };

  Edge* queries;
  Edge* keys;
  Edge* values;
  Edge* batch;  ///< uint8: the bytes of a PagedStep.
  Edge* sinks;  ///< It may be null.
};

PagedAttentionAttributes paged_attention_attributes(const Attributes& attributes);
bool is_paged_attention(const Operation& operation);
Edge* build_paged_attention(const GraphBuilder& build, const PagedAttentionInputs& inputs,
                            const PagedAttentionAttributes& attributes);
void add_paged_attention_op(Registry& registry);

}  // namespace ferrule
