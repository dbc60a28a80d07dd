// Follows a padding mask through the nodes that make penalties and weights of it.
#pragma once

#include "graph/graph.h"

namespace ferrule {

class MaskFlow {
 public:
  MaskFlow(const Graph& graph, const Edge* mask);

  const Edge* mask() const { return mask_; }
  bool depends_on_mask(const Edge* edge) const { return kinds_[edge->id()] != Kind::kIndependent; }
  /// Whether it is made of the mask by a rule that treats all padded positions alike. What an example shows of such an
  /// edge holds for every mask and length.
  bool follows_mask(const Edge* edge) const { return depends_on_mask(edge) && kinds_[edge->id()] != Kind::kMixed; }
  /// Whether it comes from a product of matrices, as scores do and a second mask does not.
  bool is_activation(const Edge* edge) const { return is_activation_[edge->id()]; }

 private:
  enum class Kind : uint8_t { kIndependent, kZeroAtPadding, kUniformAtPadding, kMixed };

  Kind kind_of_results(const Node& node) const;

  const Edge* mask_;
  std::vector<Kind> kinds_;
  std::vector<bool> is_activation_;
};

/// Whether all its elements have one constant value.
bool is_uniform(const Edge* edge);

}  // namespace ferrule
