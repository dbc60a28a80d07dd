// The steps around attention that the several operators which are variants of it have in common.
#pragma once

#include "ops/fused/sdpa.h"

namespace ferrule {

/// Has each of the `heads` on axis 1 appear `times` over, by a Gather.
Edge* repeat_heads(const GraphBuilder& build, Edge* x, int64_t heads, int64_t times);

/// Works on tensors of [batch, heads, sequence, head size]. Sizes are read with Shape, so none need be known.
/// They are not read from the scores, which fused attention never makes.
class AttentionBuilder : public GraphBuilder {
 public:
  /// Scores are computed in `type`, or in float if that is narrower.
  AttentionBuilder(const GraphBuilder& build, DataType type);

  /// The size of an axis, as a vector of one element.
  Edge* size_of(Edge* x, int64_t axis) const;
  /// 0, 1, ... for each position of an axis.
  Edge* positions(Edge* x, int64_t axis) const;
  /// From [batch, sequence, heads * head size], and back.
  Edge* split_heads(Edge* x, int64_t heads) const;
  Edge* merge_heads(Edge* x) const;
  /// `past`, which may be null, and then `x` along the sequence.
  Edge* append(Edge* past, Edge* x) const;
  /// Repeats each head of keys or values for the heads of `queries` that share it, unless each has its own.
  Edge* share_heads(Edge* x, Edge* queries) const;

  /// The products of queries and keys. A `scale` of 0 stands for the inverse root of the head size.
  Edge* scores(Edge* queries, Edge* keys, float scale) const;
  /// Whether each key comes before `limits`, of which there is one for each batch entry.
  Edge* keys_before(Edge* keys, Edge* limits) const;
  /// A vector of integers, one for each batch entry, in a shape that broadcasts to the scores.
  Edge* for_each_entry(Edge* numbers) const;
  /// Takes inputs of the builder's type, or of that of the scores, and gives a result of the builder's type.
  Edge* attend(const SdpaEdges& inputs, const SdpaAttributes& attributes) const;
  /// The same in standard operators, for a model that reads the scores. Its steps have the type of those.
  SdpaSteps attend_in_steps(const SdpaEdges& inputs, const SdpaAttributes& attributes) const;
  /// From the type of the scores to the builder's.
  Edge* narrowed(Edge* x) const { return cast(x, type_); }
  SdpaEdges widened(SdpaEdges inputs) const;
  DataType score_type() const { return wide_; }
  /// In the type of the scores.
  Edge* widened(Edge* x) const { return !x || x->info.type == wide_ ? x : cast(x, wide_); }
  Edge* real(double value) const { return scalar(wide_, value); }

 private:
  DataType type_;
  DataType wide_;
};

}  // namespace ferrule
