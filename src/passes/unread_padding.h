// Finds the tensors whose padded tokens have no effect on any result that counts.
#pragma once

#include "passes/axis_flow.h"

namespace ferrule {

/// Where the sequences and their tokens lie in a tensor.
struct TokenAxes {
  FlatAxis batch;
  FlatAxis tokens;

  friend bool operator==(const TokenAxes&, const TokenAxes&) = default;
};

class UnreadPadding {
 public:
  /// The probe was made with `mask`, which is bool [batch, tokens], and true for the first token of each sequence.
  /// A softmax hides a key whose score is lowered by `least_penalty`. The padding of `zeroed_outputs` does not count.
  UnreadPadding(const Graph& graph, const Probe& probe, Tensor mask, std::span<Edge* const> zeroed_outputs,
                double least_penalty);

  /// The axes of a tensor of [batch, tokens, ...].
  std::optional<TokenAxes> leading_axes(const Edge* edge) const;
  /// Whether the padded tokens on these axes could be given the values of other tokens.
  bool is_unread(const Edge* edge, const TokenAxes& axes) const;
  /// The last node that reads padding which its own readers do not, or null.
  const Node* last_obstacle() const { return last_obstacle_; }

 private:
  using AxesList = SmallVector<TokenAxes, 2>;

  AxesList unread_by(const Node& node, size_t input) const;
  std::optional<TokenAxes> masked_by(const Node& node, size_t input) const;
  std::optional<TokenAxes> axes_in(const Edge* edge, int64_t token_axis) const;
  bool has_axes_of(const Edge* edge, const Edge* scores) const;
  bool has_unread_queries(const Edge* edge) const;

  bool reads_only_first_token(const Node& node) const;
  bool is_at_padding(const Edge* factor, const Edge* result, bool value) const;
  bool has_no_weight_on_padding(const Edge* weights, bool skips_padded_queries) const;
  bool softmax_hides_padding(const Node& softmax, bool skips_padded_queries) const;
  bool sdpa_hides_padding(const Node& sdpa) const;
  bool hides_padding(const Tensor& penalties, const Shape& scores, bool skips_padded_queries) const;
  Tensor penalties_of(const Edge* scores, int depth = 0) const;

  const Probe& probe_;
  Tensor mask_;
  int64_t batch_;
  int64_t length_;
  double least_penalty_;
  /// For each edge, what all of its readers so far agree on. Absent until the first.
  std::vector<std::optional<AxesList>> unread_;
  const Node* last_obstacle_ = nullptr;
};

}  // namespace ferrule
