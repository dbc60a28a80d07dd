// Attention written in ordinary operators, for the several operators that are variants of it.
#pragma once

#include "graph/builder.h"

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
  /// Repeats each head of keys or values for the heads of `queries` that share it.
  Edge* share_heads(Edge* x, Edge* queries) const;

  /// The products of queries and keys. A `scale` of 0 stands for the inverse root of the head size.
  Edge* scores(Edge* queries, Edge* keys, float scale) const;
  /// Keeps scores within a `limit` by a tanh, if that is above 0.
  Edge* capped(Edge* scores, float limit) const;
  /// Adds `penalty` to the scores wherever `allowed` is false.
  Edge* mask(Edge* scores, Edge* allowed, float penalty) const;
  /// Whether a bias hides every key from each query. Such a query gives zeros, and its bias is made 0 too, so that no
  /// gradient is NaN. The softmax could not tell, since its NaN may also come from the data.
  Edge* blind_queries(Edge* bias) const;
  /// `x`, which is of `type`, as it is if the condition is null.
  Edge* zero_where(Edge* condition, Edge* x, DataType type) const;
  /// Whether each key comes no later than each query, whose positions start at `offset`, or at 0 if that is null.
  Edge* keys_so_far(Edge* queries, Edge* keys, Edge* offset) const;
  /// Whether each key comes before `limits`, of which there is one for each batch entry.
  Edge* keys_before(Edge* keys, Edge* limits) const;
  /// A vector of integers, one for each batch entry, in a shape that broadcasts to the scores.
  Edge* for_each_entry(Edge* numbers) const;
  /// Sums the values by their weights, in the type that the builder was given.
  Edge* mix(Edge* weights, Edge* values) const;
  DataType score_type() const { return wide_; }
  /// In the type of the scores.
  Edge* widened(Edge* x) const { return x->info.type == wide_ ? x : cast(x, wide_); }
  Edge* real(double value) const { return scalar(wide_, value); }

 private:
  DataType type_;
  DataType wide_;
};

}  // namespace ferrule
