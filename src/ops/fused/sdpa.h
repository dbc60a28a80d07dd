// Scaled dot-product attention: the one node that Attention, MultiHeadAttention and GroupQueryAttention become.
// Causality, the window and the lengths are arguments, so no mask of queries × keys is built for them.
//
// A hidden key has -infinity added to its score, and a query that sees no key gives zeros. Padding, and keys before the
// first query's window, need not be read at all.
#pragma once

#include "core/visible_keys.h"
#include "graph/builder.h"
#include "ops/registry.h"

namespace ferrule {

inline constexpr std::string_view kSdpa = "ScaledDotProductAttention";

bool is_sdpa(const Operation& operation);

/// The node's inputs, as edges, views or tensors. All but the first three may be omitted.
template <class T>
struct SdpaInputs {
  enum Position : uint8_t { kQueries, kKeys, kValues, kBias, kMask, kKeyCounts, kQueryOffsets, kSinks };

  template <class Get>
  static SdpaInputs from(Get input) {
    return {input(kQueries), input(kKeys),      input(kValues),       input(kBias),
            input(kMask),    input(kKeyCounts), input(kQueryOffsets), input(kSinks)};
  }

  T queries{};        ///< [batch, heads, queries, depth]
  T keys{};           ///< [batch, KV heads, keys, depth]. Neighbouring heads share a KV head.
  T values{};         ///< [batch, KV heads, keys, value depth]
  T bias{};           ///< It broadcasts to the scores, [batch, heads, queries, keys].
  T mask{};           ///< The same. It is added after the bias, which matters where it is a large finite penalty.
  T key_counts{};     ///< int64 [batch] or [1]: how many keys are not padding.
  T query_offsets{};  ///< The same: the position of the first query among the keys. By default 0.
  T sinks{};          ///< [heads] or [1]: the score of one more key, which has no value.
};

using SdpaEdges = SdpaInputs<Edge*>;

struct SdpaAttributes {
  static constexpr const char* kNames = "is_causal last_query_sees_all left_reach right_reach scale softcap window";

  static SdpaAttributes of(const Attributes& attributes);
  Attributes to_attributes() const;

  AttentionWindow positions() const { return {is_causal, last_query_sees_all, window, left_reach, right_reach}; }
  float scale_for(int64_t depth) const;

  float scale = 0;    ///< 0 stands for the inverse root of the depth.
  float softcap = 0;  ///< If it is above 0, a tanh keeps the scaled products within it.
  // AttentionWindow explains the rest.
  bool is_causal = false;
  bool last_query_sees_all = false;
  int64_t window = VisibleKeys::kNone;
  int64_t left_reach = VisibleKeys::kNone;
  int64_t right_reach = VisibleKeys::kNone;
};

/// What the node computes on its way, in standard operators.
struct SdpaSteps {
  Edge* products;
  Edge* capped;
  Edge* masked;
  Edge* weights;
  Edge* output;
};

/// The inputs are floats or doubles. The kernel is for floats, so a node of doubles is always decomposed.
Edge* build_sdpa(const GraphBuilder& build, const SdpaEdges& inputs, const SdpaAttributes& attributes);
/// The inputs and the results have `type`, and the softmax is computed in `softmax_type`.
SdpaSteps decompose_sdpa(const GraphBuilder& build, DataType type, const SdpaEdges& inputs,
                         const SdpaAttributes& attributes, DataType softmax_type);

void add_sdpa_op(Registry& registry);

}  // namespace ferrule
