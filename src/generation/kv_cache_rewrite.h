// Exports join the past keys and values with the new ones, which makes a copy and new shapes for every token. This has
// them written into a KV cache instead. Attention reads a window at its start, and is told how much of that is filled.
#pragma once

#include <optional>

#include "graph/builder.h"

namespace ferrule {

class KvCacheRewrite {
 public:
  /// Inputs that the graph is given, in this order.
  static constexpr std::string_view kStart = "cache:start";  ///< int64[1]: how many positions are filled.
  /// These have no elements. The first axis of one is as long as the filled part, and that of the other as the window.
  /// As sizes, and not data, they leave shapes to be worked out when a plan is bound.
  static constexpr std::string_view kFilled = "cache:filled";
  static constexpr std::string_view kWindow = "cache:window";

  /// An input of past keys or values, and the position of the output that continues it.
  struct Pair {
    Edge* past;
    size_t present;
    /// Both are then the whole KV cache: floats of [1, heads, capacity, head size].
    bool is_in_place = false;
  };

  /// The graph must be simplified, with a batch of 1.
  KvCacheRewrite(Graph& graph, Edge* token_ids);

  /// Rewrites each attention whose form it knows, and marks the pairs.
  void apply(std::span<Pair> pairs);
  /// Has all that does not need the KV cache run first, as a stage of its own. Only that is bound anew for each token.
  static void run_prologue_first(Graph& graph);

 private:
  struct Path;

  /// `length_axis` counts from the end.
  std::optional<Path> path_to(Node& reader, size_t input, int length_axis, std::span<Pair> pairs) const;
  /// Returns false, and changes nothing, unless both paths are known.
  bool redirect(const std::optional<Path>& keys, const std::optional<Path>& values);
  void redirect(const Path& path);
  void limit_keys(Node& sdpa);
  void pad_scores(std::span<Node* const> attention);
  Edge* padded(const GraphBuilder& build, Edge* operand, bool hides) const;

  Graph& graph_;
  Edge* start_;
  // Each is a vector of one element.
  Edge* filled_;
  Edge* total_;
  Edge* window_;
};

}  // namespace ferrule
