#include "passes/queries.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"

namespace ferrule {
namespace {

// No pattern is deeper, and a chain of products could be as long as the graph.
constexpr int kDeepestProduct = 4;

void multiply_by(Monomial& monomial, Edge* edge, int depth);

bool multiply_by_inputs(Monomial& monomial, const Node& node, int depth) {
  if (node.is("Mul")) {
    if (const auto scaled = split_scalar(&node)) {
      monomial.coefficient *= scaled->second;
      multiply_by(monomial, scaled->first, depth);
    } else {
      for (Edge* input : node.inputs()) multiply_by(monomial, input, depth);
    }
    return true;
  }
  const std::optional<double> scalar = node.is("Div") || node.is("Pow") ? scalar_operand(node, 1) : std::nullopt;
  if (scalar && node.is("Div")) {
    monomial.coefficient /= *scalar;
    multiply_by(monomial, node.input(0), depth);
    return true;
  }
  if (scalar != 2.0 && scalar != 3.0) return false;
  monomial.factors.insert(monomial.factors.end(), scalar == 2.0 ? 2 : 3, node.input(0));
  return true;
}

void multiply_by(Monomial& monomial, Edge* edge, int depth) {
  const bool can_look_through = depth < kDeepestProduct && edge->producer() && edge->sole_consumer();
  if (!can_look_through || !multiply_by_inputs(monomial, *edge->producer(), depth + 1))
    monomial.factors.push_back(edge);
}

}  // namespace

const Node* made_by(const Edge* edge, std::string_view op_type) {
  const Node* const node = edge ? edge->producer() : nullptr;
  return node && node->is(op_type) && node->output() == edge ? node : nullptr;
}

const Node* made_only_for_one(const Edge* edge, std::string_view op_type) {
  return edge && edge->sole_consumer() ? made_by(edge, op_type) : nullptr;
}

bool is_of_16_bit_floats(const Edge* edge) {
  return edge && edge->info.is_plain_tensor() &&
         (edge->info.type == DataType::kFloat16 || edge->info.type == DataType::kBFloat16);
}

bool only_reshapes(const Node& node) {
  return node.is("Reshape") || node.is("Flatten") || node.is("Squeeze") || node.is("Unsqueeze");
}

bool only_splits_heads(const Edge* edge) {
  const auto reshapes = [](const Node* reader) { return reader->is("Reshape") || reader->is("Shape"); };
  return edge && !edge->is_graph_output() && std::ranges::all_of(edge->consumers(), reshapes);
}

std::vector<bool> reached_from(const Graph& graph, std::span<Edge* const> sources, bool by_sizes) {
  std::vector<bool> is_reached(graph.edge_count());
  for (const Edge* source : sources) is_reached[source->id()] = true;
  for (const Node& node : graph.nodes()) {
    const bool reads =
        (by_sizes || !node.def || !node.def->has(kReadsOnlyShapes)) &&
        std::ranges::any_of(node.inputs(), [&](const Edge* edge) { return edge && is_reached[edge->id()]; });
    for (const Edge* output : node.outputs()) {
      if (output) is_reached[output->id()] = reads;
    }
  }
  return is_reached;
}

bool is_float32(const Edge* edge) {
  return edge && edge->info.is_plain_tensor() && edge->info.type == DataType::kFloat32;
}

std::optional<Shape> constant_ints(const Edge* edge) {
  if (edge == nullptr || edge->value() == nullptr || !is_integer(edge->info.type)) return std::nullopt;
  return to_ints(*edge->value());
}

bool is_constant_equal_to(const Edge* edge, double value) {
  return edge && edge->value() && edge->value()->size() == 1 && to_double(*edge->value()) == value;
}

std::optional<double> scalar_operand(const Node& node, size_t index) {
  const Tensor* const value = node.inputs().size() == 2 ? node.input(index)->value() : nullptr;
  if (value == nullptr || value->size() != 1 || !(is_float(value->type()) || is_integer(value->type())))
    return std::nullopt;
  if (value->rank() > node.input(1 - index)->info.rank().value_or(0)) return std::nullopt;
  return to_double(*value);
}

std::optional<std::pair<Edge*, double>> split_scalar(const Node* node) {
  for (size_t index = 0; node && index < 2; ++index) {
    if (const std::optional<double> value = scalar_operand(*node, index)) return {{node->input(1 - index), *value}};
  }
  return std::nullopt;
}

bool is_about(double value, double exact) { return std::abs(value - exact) <= 1e-6 * std::abs(exact); }

bool is_last_axis(const Node& node, int64_t axis) { return axis == -1 || node.input(0)->info.rank() == axis + 1; }

Monomial monomial_of(Edge* edge) {
  Monomial monomial;
  multiply_by(monomial, edge, 0);
  return monomial;
}

Monomial monomial_of(const Node& node) {
  Monomial monomial;
  if (!multiply_by_inputs(monomial, node, 0)) monomial.factors = {node.output()};
  return monomial;
}

}  // namespace ferrule
