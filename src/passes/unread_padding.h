// Finds the tensors whose padded tokens have no effect on any result that counts.
#pragma once

#include "passes/axis_flow.h"
#include "passes/mask_flow.h"

namespace ferrule {

/// Where the sequences and their tokens lie in a tensor.
struct TokenAxes {
  FlatAxis batch;
  FlatAxis tokens;

  friend bool operator==(const TokenAxes&, const TokenAxes&) = default;
};

/// What it takes to show that a node hides the padding.
enum class PaddingProof : uint8_t {
  kExample,  ///< It does so for the probe's masks, by the -10,000 of older exports or more.
  kCertain,  ///< It does so for any mask, by a penalty that no score makes up for.
};

class UnreadPadding {
 public:
  /// The probe was made with `mask`, which is bool [batch, tokens], and true for the first token of each sequence.
  /// The padding of `zeroed_outputs` does not count.
  UnreadPadding(const Graph& graph, const Probe& probe, const Edge* mask_input, Tensor mask,
                std::span<Edge* const> zeroed_outputs, PaddingProof proof);

  /// The axes of a tensor of [batch, tokens, ...].
  std::optional<TokenAxes> leading_axes(const Edge* edge) const;
  /// Whether the padded tokens on these axes could be given the values of other tokens.
  bool is_unread(const Edge* edge, const TokenAxes& axes) const;
  /// Of its first input, which is [batch, tokens, ...].
  bool reads_only_first_token(const Node& node) const;
  /// The last node that reads padding which its own readers do not, or null.
  const Node* last_obstacle() const { return last_obstacle_; }

 private:
  using AxesList = SmallVector<TokenAxes, 2>;

  AxesList unread_by(const Node& node, size_t input) const;
  std::optional<TokenAxes> masked_by(const Node& node, size_t input) const;
  std::optional<TokenAxes> axes_in(const Edge* edge, int64_t token_axis) const;
  bool has_axes_of(const Edge* edge, const Edge* scores) const;
  bool has_unread_queries(const Edge* edge) const;

  bool is_at_padding(const Edge* factor, const Edge* result, bool value) const;
  bool has_no_weight_on_padding(const Edge* weights, bool skips_padded_queries) const;
  bool softmax_hides_padding(const Node& softmax, bool skips_padded_queries) const;
  bool sdpa_hides_padding(const Node& sdpa) const;
  bool hides_padding(const Edge* penalized, const Shape& scores, bool skips_padded_queries) const;
  std::optional<Tensor> penalties_of(const Edge* scores, int depth = 0) const;
  bool keeps_penalties(const Node& node) const;
  const Constant* masking_value(const Edge* edge) const;

  const Probe& probe_;
  MaskFlow flow_;
  Tensor mask_;
  int64_t batch_;
  int64_t length_;
  PaddingProof proof_;
  /// For each edge, what all of its readers so far agree on. Absent until the first.
  std::vector<std::optional<AxesList>> unread_;
  const Node* last_obstacle_ = nullptr;
};

}  // namespace ferrule
