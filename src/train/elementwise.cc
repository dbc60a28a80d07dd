#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "train/formulas.h"

namespace ferrule {

using train::op;

namespace {

// Truth values are narrower than integers, and those than floats.
int breadth(DataType type) { return is_float(type) ? 2 : is_integer(type) ? 1 : 0; }

DataType promoted(DataType a, DataType b) {
  if (a == b || breadth(a) != breadth(b)) return breadth(a) > breadth(b) ? a : b;
  if (bit_width(a) != bit_width(b)) return bit_width(a) > bit_width(b) ? a : b;
  return is_float(a) ? DataType::kFloat32 : DataType::kInt64;
}

// A number, or a tensor without axes, changes the type only if it is of a broader kind.
DataType common_type(const Operand& a, const Operand& b) {
  const auto type_of = [](const Operand& x) {
    if (!x.number) return x.tensor.type();
    return *x.number == std::trunc(*x.number) && std::abs(*x.number) < 0x1p63 ? DataType::kInt64 : DataType::kFloat32;
  };
  const auto weight = [](const Operand& x) { return x.number ? 0 : x.tensor.rank() == 0 ? 1 : 2; };
  if (a.number && b.number) return DataType::kFloat32;
  if (weight(a) == weight(b) || breadth(type_of(a)) != breadth(type_of(b))) return promoted(type_of(a), type_of(b));
  return type_of(weight(a) > weight(b) ? a : b);
}

DataType at_least_float(DataType type) { return is_float(type) ? type : DataType::kFloat32; }

Tensor as_type(const Operand& x, DataType type) {
  return x.number ? train::scalar_of(type, *x.number) : cast(x.tensor, type);
}

// Arithmetic on integers wraps around, but a number that may be chosen as the result must stay what it is.
Tensor as_choice(const Operand& x, DataType type) {
  Tensor choice = as_type(x, type);
  if (x.number && is_integer(type))
    check(to_double(choice) == *x.number, "{} does not fit a tensor of {}", *x.number, type);
  return choice;
}

Tensor extreme(std::string_view name, const Operand& a, const Operand& b) {
  const DataType type = common_type(a, b);
  return op(name, {as_choice(a, type), as_choice(b, type)});
}

Tensor binary(std::string_view name, const Operand& a, const Operand& b, DataType type) {
  return op(name, {as_type(a, type), as_type(b, type)});
}

Tensor binary(std::string_view name, const Operand& a, const Operand& b) {
  return binary(name, a, b, common_type(a, b));
}

Tensor comparison(std::string_view name, const Operand& a, const Operand& b) {
  // A number might not fit a narrow integer.
  const DataType type = common_type(a, b);
  return binary(name, a, b,
                (a.number || b.number) && !is_float(type) && bit_width(type) < 64 ? DataType::kInt64 : type);
}

Tensor on_floats(std::string_view name, const Tensor& x, Attributes attributes = {}) {
  return op(name, {cast(x, at_least_float(x.type()))}, std::move(attributes));
}

}  // namespace

Tensor cast(const Tensor& x, DataType type) {
  check(train::is_defined(x), "an operation is given a tensor that is undefined");
  return x.type() == type ? x : op("Cast", {x}, {{"to", static_cast<int>(type)}});
}

Tensor add(const Operand& a, const Operand& b) { return binary("Add", a, b); }
Tensor subtract(const Operand& a, const Operand& b) { return binary("Sub", a, b); }
Tensor multiply(const Operand& a, const Operand& b) { return binary("Mul", a, b); }
Tensor divide(const Operand& a, const Operand& b) { return binary("Div", a, b, at_least_float(common_type(a, b))); }
Tensor pow(const Operand& a, const Operand& b) { return binary("Pow", a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return extreme("Max", a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return extreme("Min", a, b); }

Tensor eq(const Operand& a, const Operand& b) { return comparison("Equal", a, b); }
Tensor ne(const Operand& a, const Operand& b) { return op("Not", {eq(a, b)}); }
Tensor lt(const Operand& a, const Operand& b) { return comparison("Less", a, b); }
Tensor le(const Operand& a, const Operand& b) { return comparison("LessOrEqual", a, b); }
Tensor gt(const Operand& a, const Operand& b) { return comparison("Greater", a, b); }
Tensor ge(const Operand& a, const Operand& b) { return comparison("GreaterOrEqual", a, b); }

Tensor abs(const Tensor& x) { return op("Abs", {x}); }
Tensor neg(const Tensor& x) { return op("Neg", {x}); }
Tensor relu(const Tensor& x) { return op("Relu", {x}); }
Tensor square(const Tensor& x) { return op("Pow", {x, train::scalar_of(x.type(), 2)}); }
Tensor cos(const Tensor& x) { return on_floats("Cos", x); }
Tensor erf(const Tensor& x) { return on_floats("Erf", x); }
Tensor exp(const Tensor& x) { return on_floats("Exp", x); }
Tensor log(const Tensor& x) { return on_floats("Log", x); }
Tensor sigmoid(const Tensor& x) { return on_floats("Sigmoid", x); }
Tensor sin(const Tensor& x) { return on_floats("Sin", x); }
Tensor softplus(const Tensor& x) { return on_floats("Softplus", x); }
Tensor sqrt(const Tensor& x) { return on_floats("Sqrt", x); }
Tensor tan(const Tensor& x) { return on_floats("Tan", x); }
Tensor tanh(const Tensor& x) { return on_floats("Tanh", x); }

Tensor elu(const Tensor& x, double alpha) { return on_floats("Elu", x, {{"alpha", static_cast<float>(alpha)}}); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return on_floats("LeakyRelu", x, {{"alpha", static_cast<float>(negative_slope)}});
}

Tensor gelu(const Tensor& x, bool approximates_with_tanh) {
  return on_floats("Gelu", x, {{"approximate", approximates_with_tanh ? "tanh" : "none"}});
}

Tensor clip(const Tensor& x, std::optional<double> low, std::optional<double> high) {
  const DataType type = promoted(common_type(x, low.value_or(0)), common_type(x, high.value_or(0)));
  const auto bound = [&](std::optional<double> value) { return value ? as_choice(*value, type) : Tensor(); };
  return op("Clip", {cast(x, type), bound(low), bound(high)});
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const DataType type = common_type(a, b);
  return op("Where", {condition, as_choice(a, type), as_choice(b, type)});
}

Tensor matmul(const Tensor& a, const Tensor& b) { return op("MatMul", {a, b}); }

}  // namespace ferrule
