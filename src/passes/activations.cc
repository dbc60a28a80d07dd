// Recognizes activations that exporters spell out. Each is some multiple of `x * gate(x)`.
#include <cmath>
#include <numbers>

#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

Outcome activation(const GraphBuilder& build, const Match& match, bool has_right_constants, std::string_view op_type,
                   Attributes attributes = {}) {
  if (!is_float32(match.root.output())) return "it does not compute in float32";
  if (!has_right_constants) return "its constants are not that function's";
  return build.op(op_type, {match["x"]}, std::move(attributes));
}

Outcome to_gelu(const GraphBuilder& build, const Match& match) {
  const bool fits = match.number("factor") == 0.5 && match.number("one") == 1 &&
                    is_about(match.number("scale"), 1 / std::numbers::sqrt2);
  return activation(build, match, fits, "Gelu");
}

Outcome to_tanh_gelu(const GraphBuilder& build, const Match& match) {
  const bool fits = match.number("factor") == 0.5 && match.number("one") == 1 &&
                    is_about(match.number("scale"), std::sqrt(2 / std::numbers::pi)) &&
                    is_about(match.number("cubic"), 0.044715);
  return activation(build, match, fits, "Gelu", {{"approximate", std::string("tanh")}});
}

Outcome to_swish(const GraphBuilder& build, const Match& match) {
  const auto alpha = static_cast<float>(match.number("scale"));
  return activation(build, match, match.number("factor") == 1 && is_about(match.number("scale"), alpha), "Swish",
                    {{"alpha", alpha}});
}

Outcome to_mish(const GraphBuilder& build, const Match& match) {
  return activation(build, match, match.number("factor") == 1, "Mish");
}

Outcome ramp_to_hard_swish(const GraphBuilder& build, const Match& match) {
  const auto [alpha, beta] = match.producer("ramp").attributes.as<HardSigmoidAttributes>();
  return activation(build, match, match.number("factor") == 1 && is_about(alpha, 1.0 / 6) && beta == 0.5F, "HardSwish");
}

Outcome clip_to_hard_swish(const GraphBuilder& build, const Match& match) {
  const bool fits = is_about(match.number("factor"), 1.0 / 6) && match.number("three") == 3 &&
                    is_constant_equal_to(match["low"], 0) && is_constant_equal_to(match["high"], 6);
  return activation(build, match, fits, "HardSwish");
}

}  // namespace

void add_activation_rules(Rules& rules) {
  using namespace pattern;
  const auto gated_by = [](Pattern gate) { return times("factor", {"x", std::move(gate)}); };
  const Pattern cubic = op("Add", {"x", times("cubic", {"x", "x", "x"})});
  rules.push_back({"a Gelu", gated_by(plus("one", op("Erf", {times("scale", {"x"})}))), to_gelu});
  rules.push_back({"a Gelu", gated_by(plus("one", op("Tanh", {times("scale", {cubic})}))), to_tanh_gelu});
  rules.push_back({"a Swish", gated_by(op("Sigmoid", {times("scale", {"x"})})), to_swish});
  rules.push_back({"a Mish", gated_by(op("Tanh", {op("Softplus", {"x"})})), to_mish});
  rules.push_back({"a HardSwish", gated_by(op("HardSigmoid", {"x"}).as("ramp")), ramp_to_hard_swish});
  rules.push_back({"a HardSwish", gated_by(op("Clip", {plus("three", "x"), "low", "high"})), clip_to_hard_swish});
}

}  // namespace ferrule
