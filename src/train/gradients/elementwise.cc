#include <numbers>

#include "ops/fused/gradients.h"
#include "ops/fused/training_steps.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

// These stay in floats, and so fuse with their neighbours where a comparison would not.
Tensor where_nonzero(const Tensor& test, const Operand& a, const Operand& b) {
  const auto tensor_of = [&](const Operand& x) { return x.number ? scalar_of(test.type(), *x.number) : x.tensor; };
  return own_op(kSelect, {test.detach(), tensor_of(a), tensor_of(b)});
}

Tensor where_positive(const Tensor& test, const Operand& a, const Operand& b) {
  return where_nonzero(relu(test.detach()), a, b);
}

Tensors power(const Backward& b) {
  const Tensor& x = b.x(0);
  if (b.is_constant[1]) {
    const double exponent = b.x(1).item();
    if (exponent == 0 || exponent == 1) return {b.g() * exponent};
    return {b.g() * exponent * (exponent == 2 ? x : pow(x, exponent - 1))};
  }
  const Tensor exponent = cast(b.x(1), x.type());
  // At a base of 0 each has a limit where its formula gives NaN.
  const Tensor lowered = where(eq(x, 0), where_nonzero(exponent, exponent - 1, 1), exponent - 1);
  return {b.g() * exponent * pow(x, lowered), b.wants(1) ? b.g() * b.y() * log(where_nonzero(x, x, 1)) : Tensor()};
}

// Equal operands share the gradient evenly.
Tensors extreme(const Backward& b) {
  Tensors shares;
  Tensor total;
  for (const Tensor& x : b.inputs) {
    shares.push_back(cast(eq(x, b.y()), x.type()));
    total = is_defined(total) ? total + shares.back() : shares.back();
  }
  for (Tensor& share : shares) share = b.g() * share / total;
  return shares;
}

Tensors clipped(const Backward& b) {
  Tensors results{b.g(), {}, {}};
  for (const size_t bound : {1, 2}) {
    if (!b.has(bound)) continue;
    const Tensor excess = bound == 1 ? b.x(bound) - b.x() : b.x() - b.x(bound);
    if (b.wants(bound)) results[bound] = where_positive(excess, b.g(), 0);
    results[0] = where_positive(-excess, results[0], 0);
  }
  return results;
}

Tensors gaussian_unit(const Backward& b) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Tensor& x = b.x();
  if (!b.attributes().as<GeluAttributes>().uses_tanh())
    return {b.g() * (0.5 + 0.5 * erf(x / std::numbers::sqrt2) + x * exp(-0.5 * x * x) * (kRootOfTwoOverPi / 2))};
  const Tensor curve = tanh(kRootOfTwoOverPi * x * (1 + kCubic * x * x));
  return {b.g() * 0.5 * (1 + curve + x * (1 - curve * curve) * kRootOfTwoOverPi * (1 + 3 * kCubic * x * x))};
}

Tensors exponential_unit(const Backward& b, double alpha, double gamma) {
  return {b.g() * where_positive(b.x(), gamma, b.y() + alpha * gamma)};
}

Tensor hard_sigmoid_slope(const Tensor& y, double alpha) { return where_nonzero(y * (1 - y), alpha, 0); }

Tensors hard_swish(const Backward& b) {
  const Tensor gate = clip(b.x() / 6 + 0.5, 0, 1);
  return {b.g() * (gate + b.x() * hard_sigmoid_slope(gate, 1.0 / 6))};
}

Tensors swish(const Backward& b) {
  const Tensor scaled = b.x() * b.attributes().as<AlphaAttributes>().alpha;
  const Tensor gate = sigmoid(scaled);
  return {b.g() * gate * (1 + scaled * (1 - gate))};
}

Tensors mish(const Backward& b) {
  const Tensor gate = tanh(softplus(b.x()));
  return {b.g() * (gate + b.x() * (1 - gate * gate) * sigmoid(b.x()))};
}

}  // namespace

void add_elementwise_gradients(Gradients& table) {
  using B = const Backward&;
  const auto add = [&](std::string_view name, Reads reads, Tensors (*rule)(B)) { table[name] = {rule, reads}; };
  for (const char* name : {"Add", "Sum"}) add(name, kNothing, [](B b) { return Tensors(b.inputs.size(), b.g()); });
  for (const char* name : {"Cast", "CastLike", "Identity"}) add(name, kNothing, [](B b) { return Tensors{b.g()}; });
  for (const char* name : {"Ceil", "Floor", "Hardmax", "Round", "Sign"})
    add(name, kNothing, [](B b) { return Tensors{b.g() * 0}; });
  for (const char* name : {"Max", "Min"}) add(name, kBoth, extreme);
  add("Mean", kNothing, [](B b) { return Tensors(b.inputs.size(), b.g() / static_cast<double>(b.inputs.size())); });
  add("Sub", kNothing, [](B b) { return Tensors{b.g(), -b.g()}; });
  add("Mul", kInputs, [](B b) { return Tensors{b.g() * b.x(1), b.g() * b.x(0)}; });
  add("Div", kBoth, [](B b) { return Tensors{b.g() / b.x(1), -b.g() * b.y() / b.x(1)}; });
  add("Pow", kBoth, power);
  add("Neg", kNothing, [](B b) { return Tensors{-b.g()}; });
  add("Abs", kInputs, [](B b) { return Tensors{where_nonzero(b.x(), where_positive(b.x(), b.g(), -b.g()), 0)}; });
  add("Reciprocal", kOutputs, [](B b) { return Tensors{-b.g() * b.y() * b.y()}; });
  add("Sqrt", kOutputs, [](B b) { return Tensors{b.g() / (2 * b.y())}; });
  add("Exp", kOutputs, [](B b) { return Tensors{b.g() * b.y()}; });
  add("Log", kInputs, [](B b) { return Tensors{b.g() / b.x()}; });
  add("Sin", kInputs, [](B b) { return Tensors{b.g() * cos(b.x())}; });
  add("Cos", kInputs, [](B b) { return Tensors{-b.g() * sin(b.x())}; });
  add("Tan", kOutputs, [](B b) { return Tensors{b.g() * (1 + b.y() * b.y())}; });
  add("Asin", kInputs, [](B b) { return Tensors{b.g() / sqrt(1 - b.x() * b.x())}; });
  add("Acos", kInputs, [](B b) { return Tensors{-b.g() / sqrt(1 - b.x() * b.x())}; });
  add("Atan", kInputs, [](B b) { return Tensors{b.g() / (1 + b.x() * b.x())}; });
  add("Sinh", kInputs, [](B b) { return Tensors{b.g() * op("Cosh", {b.x()})}; });
  add("Cosh", kInputs, [](B b) { return Tensors{b.g() * op("Sinh", {b.x()})}; });
  add("Asinh", kInputs, [](B b) { return Tensors{b.g() / sqrt(b.x() * b.x() + 1)}; });
  add("Acosh", kInputs, [](B b) { return Tensors{b.g() / sqrt(b.x() * b.x() - 1)}; });
  add("Atanh", kInputs, [](B b) { return Tensors{b.g() / (1 - b.x() * b.x())}; });
  add("Expm1", kOutputs, [](B b) { return Tensors{b.g() * (b.y() + 1)}; });
  add("Log1p", kInputs, [](B b) { return Tensors{b.g() / (b.x() + 1)}; });
  add("Mod", kBoth, [](B b) { return Tensors{b.g(), b.g() * op("Round", {((b.y() - b.x()) / b.x(1)).detach()})}; });
  add("Softsign", kOutputs, [](B b) { return Tensors{b.g() * square(1 - abs(b.y()))}; });
  add("Shrink", kOutputs, [](B b) { return Tensors{where_nonzero(b.y(), b.g(), 0)}; });
  add("ThresholdedRelu", kInputs,
      [](B b) { return Tensors{where_positive(b.x() - b.attributes().as<AlphaAttributes>().alpha, b.g(), 0)}; });
  add("Celu", kBoth, [](B b) {
    return Tensors{b.g() * where_positive(b.x(), 1, b.y() / b.attributes().as<AlphaAttributes>().alpha + 1)};
  });
  // A value that has not saturated is within half a step of its quantized form.
  add(kStraightThrough, kInputs,
      [](B b) { return Tensors{where_positive(abs(b.x() - b.x(1)) - 0.501 * max(abs(b.x(2))), 0, b.g())}; });
  add("Erf", kInputs, [](B b) { return Tensors{b.g() * exp(-b.x() * b.x()) * (2 * std::numbers::inv_sqrtpi)}; });
  add("Tanh", kOutputs, [](B b) { return Tensors{b.g() * (1 - b.y() * b.y())}; });
  add("Sigmoid", kOutputs, [](B b) { return Tensors{b.g() * b.y() * (1 - b.y())}; });
  add("Softplus", kInputs, [](B b) { return Tensors{b.g() * sigmoid(b.x())}; });
  add("Relu", kOutputs, [](B b) { return Tensors{where_nonzero(b.y(), b.g(), 0)}; });
  add("LeakyRelu", kInputs,
      [](B b) { return Tensors{b.g() * where_positive(b.x(), 1, b.attributes().as<LeakyReluAttributes>().alpha)}; });
  add("PRelu", kInputs, [](B b) { return Tensors{b.g() * where_positive(b.x(), 1, b.x(1)), -b.g() * relu(-b.x())}; });
  add("Elu", kBoth, [](B b) { return exponential_unit(b, b.attributes().as<AlphaAttributes>().alpha, 1); });
  add("Selu", kBoth, [](B b) {
    return exponential_unit(b, b.attributes().as<SeluAttributes>().alpha, b.attributes().as<SeluAttributes>().gamma);
  });
  add("HardSigmoid", kOutputs,
      [](B b) { return Tensors{b.g() * hard_sigmoid_slope(b.y(), b.attributes().as<HardSigmoidAttributes>().alpha)}; });
  add("HardSwish", kInputs, hard_swish);
  add("Swish", kInputs, swish);
  add("Mish", kInputs, mish);
  add("Gelu", kInputs, gaussian_unit);
  add("Clip", kInputs, clipped);
  add("Where", kNothing, [](B b) { return Tensors{{}, where(b.x(), b.g(), 0), where(b.x(), 0, b.g())}; });
  add(kSelect, kInputs,
      [](B b) { return Tensors{{}, where_nonzero(b.x(), b.g(), 0), where_nonzero(b.x(), 0, b.g())}; });
}

}  // namespace ferrule::train
