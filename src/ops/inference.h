#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace ferrule {

/// Called for each node once its outputs are inferred. It may make their uses read other edges. If it leaves the node
/// unused it may also insert nodes before it, which are then inferred in their turn.
using NodeHook = std::function<void(Graph&, Node&)>;

/// What becomes of an operator that has an expansion, and also a kernel for floats.
enum class Composites : uint8_t {
  kExpand,
  kKeep,
  kKeepAttention,  ///< The others are expanded.
  /// It cannot be stored, so the operator that would expand to it is kept in its place. The graph can then not be run.
  kKeepSource,
};

/// Makes a sorted graph, and its subgraphs, ready to run: resolves each node, expands those that are defined in other
/// operators, and works out the `info` of each edge from those of the inputs. It may be repeated after a rewrite.
///
/// Each unknown size gets a symbol of its own. A shape error in a subgraph is left for the run to report, since a
/// branch that is never taken need not fit the shapes.
void infer_shapes(Graph& graph, const NodeHook& hook = nullptr, Composites composites = Composites::kExpand);

/// Works out the `info` of the edges of a graph, but not of its subgraphs, and changes nothing else. Sizes that are not
/// constant are left unknown.
void infer_without_rewriting(Graph& graph);

/// What the outputs of an inferred graph would be if its inputs were known this well. Nothing is run or changed.
std::vector<ValueInfo> predict_outputs(const Graph& graph, std::span<const ValueInfo> inputs);

}  // namespace ferrule
