// Questions that rewrites ask about the surroundings of a node. All but `monomial_of` accept a null edge.
#pragma once

#include <optional>
#include <utility>

#include "graph/graph.h"
#include "ops/op_def.h"

namespace ferrule {

/// The producer of an edge, if that is its first output and the node is this standard operator.
const Node* made_by(const Edge* edge, std::string_view op_type);
/// The same, if nothing but one node reads the edge.
const Node* made_only_for_one(const Edge* edge, std::string_view op_type);

/// Whether a node leaves the elements as they are in row-major order.
bool only_reshapes(const Node& node);

/// Whether nothing reads an edge but Reshape and Shape nodes, as with the projections of attention.
bool only_splits_heads(const Edge* edge);

/// By their ids, the edges that follow from some others. Sizes pass through Shape nodes, and elements do not.
std::vector<bool> reached_from(const Graph& graph, std::span<Edge* const> sources, bool by_sizes);

bool is_float32(const Edge* edge);
/// A tensor of float16 or bfloat16.
bool is_of_16_bit_floats(const Edge* edge);
/// The integers of a small constant.
std::optional<Shape> constant_ints(const Edge* edge);

/// Whether it is a constant of one element, of any rank, with this value.
bool is_constant_equal_to(const Edge* edge, double value);

/// The value of one input of a binary node, if it is a single constant that does not raise the rank of the result.
std::optional<double> scalar_operand(const Node& node, size_t index);
/// For a commutative binary node with such an input: its other input, and the value.
std::optional<std::pair<Edge*, double>> split_scalar(const Node* node);
/// Whether a constant is what a float makes of `exact`, when written to six digits or more.
bool is_about(double value, double exact);

/// Whether a node works along the last axis of its first input, going by `axis`.
bool is_last_axis(const Node& node, int64_t axis);

/// A product, however its Mul, Div and Pow nodes are arranged. It looks only through values that nothing else reads.
struct Monomial {
  double coefficient = 1;
  std::vector<Edge*> factors;
};
Monomial monomial_of(Edge* edge);
/// The same for a node's result, however many read that.
Monomial monomial_of(const Node& node);

}  // namespace ferrule
