// Recognizes activations that exporters spell out. Each is some multiple of `x * gate(x)`.
#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// What is added to `amount` to make an edge, or null.
Edge* addend_beside(const Edge* sum, double amount) {
  const auto split = split_scalar(made_by(sum, "Add"));
  return split && split->second == amount ? split->first : nullptr;
}

bool is_constant_equal_to(const Edge* edge, double value) {
  return edge && edge->value() && edge->value()->size() == 1 && to_double(*edge->value()) == value;
}

// √(2/π) * (x + 0.044715 * x³)
bool is_gelu_cubic(Edge* edge, const Edge* x) {
  const Monomial outer = monomial_of(edge);
  const Node* const sum = made_by(outer.factors[0], "Add");
  if (!sum || !outer.is(std::sqrt(2 / std::numbers::pi), outer.factors[0])) return false;
  const size_t side = sum->input(0) == x ? 0 : 1;
  return sum->input(side) == x && monomial_of(sum->input(1 - side)).is(0.044715, x, 3);
}

Edge* recognize(const GraphBuilder& build, double coefficient, Edge* x, const Edge* gate) {
  if (const Edge* const curve = addend_beside(gate, 1); curve && coefficient == 0.5) {
    const Node* const erf = made_by(curve, "Erf");
    if (erf && monomial_of(erf->input(0)).is(1 / std::numbers::sqrt2, x)) return build.op("Gelu", {x});
    const Node* const tanh = made_by(curve, "Tanh");
    if (tanh && is_gelu_cubic(tanh->input(0), x)) return build.op("Gelu", {x}, {{"approximate", std::string("tanh")}});
  }
  if (const Node* const sigmoid = made_by(gate, "Sigmoid"); sigmoid && coefficient == 1) {
    const Monomial argument = monomial_of(sigmoid->input(0));
    const auto alpha = static_cast<float>(argument.coefficient);
    if (argument.is(alpha, x)) return build.op("Swish", {x}, {{"alpha", alpha}});
  }
  if (const Node* const tanh = made_by(gate, "Tanh"); tanh && coefficient == 1) {
    const Node* const softplus = made_by(tanh->input(0), "Softplus");
    if (softplus && softplus->input(0) == x) return build.op("Mish", {x});
  }
  const Node* const ramp = made_by(gate, "HardSigmoid");
  const bool has_ramp = ramp && coefficient == 1 && ramp->input(0) == x &&
                        is_about(ramp->attributes.as<HardSigmoidAttributes>().alpha, 1.0 / 6) &&
                        ramp->attributes.as<HardSigmoidAttributes>().beta == 0.5F;
  const Node* const clip = made_by(gate, "Clip");
  const bool has_clip = clip && is_about(coefficient, 1.0 / 6) && addend_beside(clip->input(0), 3) == x &&
                        is_constant_equal_to(clip->input(1), 0) && is_constant_equal_to(clip->input(2), 6);
  return has_ramp || has_clip ? build.op("HardSwish", {x}) : nullptr;
}

}  // namespace

Edge* recognize_activation(const GraphBuilder& build, const Node& node) {
  if (!(node.is("Mul") || node.is("Div")) || !is_float32(node.output())) return nullptr;
  const Monomial product = monomial_of(node);
  if (product.factors.size() != 2) return nullptr;
  Edge* const activation = recognize(build, product.coefficient, product.factors[0], product.factors[1]);
  return activation ? activation : recognize(build, product.coefficient, product.factors[1], product.factors[0]);
}

}  // namespace ferrule
