#include "generation/length_thresholds.h"

#include "core/convert.h"
#include "core/data_type.h"

namespace ferrule {
namespace {

const Edge* uncast_and_unshaped(const Edge* edge) {
  const auto only_converts = [](const Node* node) {
    return node && (node->is("Cast") || node->is("Reshape") || node->is("Squeeze") || node->is("Unsqueeze"));
  };
  while (only_converts(edge->producer())) edge = edge->producer()->input(0);
  return edge;
}

std::optional<int64_t> threshold_of(const Node& node) {
  const bool is_greater = node.is("Greater") || node.is("GreaterOrEqual");
  if (!is_greater && !node.is("Less") && !node.is("LessOrEqual")) return std::nullopt;
  const bool is_bound_right = node.input(1)->value() != nullptr;
  const Tensor* const bound = node.input(is_bound_right ? 1 : 0)->value();
  const Edge* const number = uncast_and_unshaped(node.input(is_bound_right ? 0 : 1));
  const std::optional<Dims>& shape = node.output()->info.shape;
  if (!bound || !shape || product(*shape) != 1 || !is_integer(number->info.type)) return std::nullopt;
  const int64_t limit = to_int(*bound);
  if (limit < 2 || limit > INT32_MAX) return std::nullopt;  // Exports ask whether there is a past, or only one token.

  // `x > c` and `x <= c` change when x reaches c + 1, and `x >= c` and `x < c` when it reaches c.
  const bool is_strict = node.is("Greater") || node.is("Less");
  const bool changes_after_limit = (is_greater == is_bound_right) == is_strict;
  // The largest position is one less than the length.
  const bool is_position = number->producer() && number->producer()->is("ReduceMax");
  return limit + (changes_after_limit ? 1 : 0) + (is_position ? 1 : 0);
}

}  // namespace

std::set<int64_t> find_length_thresholds(const Graph& graph) {
  std::set<int64_t> thresholds;
  for (const Node& node : graph.nodes()) {
    if (const std::optional<int64_t> threshold = threshold_of(node)) thresholds.insert(*threshold);
  }
  return thresholds;
}

}  // namespace ferrule
