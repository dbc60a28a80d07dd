// Arithmetic on broadcast operands.
#include <cmath>
#include <functional>

#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/pointwise_writer.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

template <class Allowed, class Function>
void combine(KernelContext& context, const Tensor& a, const Tensor& b, Function function) {
  Tensor& y = context.output();
  dispatch(Allowed{}, y.type(), [&]<class T> { map_broadcast<T, T, T>(context.threads(), a, b, y, function); });
}

// Combines any number of inputs, from left to right.
template <class Allowed, class Function>
void fold_kernel(KernelContext& context) {
  Tensor& y = context.output();
  if (context.num_inputs() == 1) store(context.input(0), y);
  for (size_t i = 1; i < context.num_inputs(); ++i) {
    combine<Allowed>(context, i == 1 ? context.input(0) : y, context.input(i), Function());
  }
}

template <unsigned kClasses>
void arithmetic_rule(ShapeContext& context) {
  require_class(context, 0, kClasses);
  broadcast_rule(context);
}

// Whether `divisor` is the one by which the lowest integer cannot be divided. Throws if it is zero.
template <std::integral T>
bool is_minus_one(T divisor) {
  check(divisor != 0, "an integer is divided by zero");
  return std::is_signed_v<T> && divisor == static_cast<T>(-1);
}

constexpr auto kQuotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (is_minus_one(b)) return kNegative(a);
  }
  return a / b;
};

// Unknown where the operator would wrap or fail. Only int64 is sure to hold a symbolic result.
template <class Function>
Dim combine_sizes(const Dim& a, const Dim& b, DataType type) {
  try {
    const Dim result = Function()(a, b);
    const bool fits = type == DataType::kInt64 || (result.is_constant() && std::in_range<int32_t>(result.value()));
    return fits ? result : Dim();
  } catch (const Error&) {
    return {};
  }
}

// Also follows the elements of small vectors, in which models compute shapes.
template <class Function>
void size_arithmetic_rule(ShapeContext& context) {
  arithmetic_rule<kNumbers>(context);
  const std::optional<Dims>& a = context.input(0).elements;
  const std::optional<Dims>& b = context.input(1).elements;
  if (!a || !b || a->empty() || b->empty()) return;
  if (a->size() != 1 && b->size() != 1 && context.shape(0) != context.shape(1)) return;
  Dims& result = context.output().elements.emplace();
  for (size_t i = 0; i < std::max(a->size(), b->size()); ++i) {
    result.push_back(combine_sizes<Function>((*a)[i % a->size()], (*b)[i % b->size()], context.type(0)));
  }
}

void mean_kernel(KernelContext& context) {
  fold_kernel<NumberTypes, decltype(kPlus)>(context);
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> {
    for (T& sum : context.output().mutable_values<T>()) sum /= static_cast<T>(context.num_inputs());
  });
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return is_minus_one(b) ? 0 : a % b;
  } else {
    // Doubles give that of floats exactly while the quotient is small, and several times as fast as fmod.
    const double quotient = double{a} / b;
    if (!std::is_same_v<T, float> || !(std::abs(quotient) < 0x1p24) || std::isinf(b)) return std::fmod(a, b);
    return std::copysign(static_cast<T>(a - static_cast<int32_t>(quotient) * double{b}), a);
  }
}

void mod_kernel(KernelContext& context) {
  const bool sign_of_dividend = context.attributes().flag("fmod");
  combine<NumberTypes>(context, context.input(0), context.input(1), [=]<class T>(T a, T b) -> T {
    const T rest = truncated_remainder(a, b);
    if (sign_of_dividend) return rest;
    if (rest == 0) return std::is_floating_point_v<T> ? static_cast<T>(std::copysign(0, b)) : rest;
    return (rest > 0) == (b > 0) ? rest : rest + b;
  });
}

void pow_rule(ShapeContext& context) {
  require_class(context, 0, kNumbers);
  require_class(context, 1, kNumbers);
  set_broadcast_shape(context);
}

template <class Exponent>
int64_t integer_power(int64_t base, Exponent exponent) {
  if (std::cmp_less(exponent, 0)) {
    check(base != 0, "0 is raised to a negative power");
    if (base != 1 && base != -1) return 0;
  }
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, base = kTimes(base, base)) {
    if ((bits & 1) != 0) result = kTimes(result, base);
  }
  return result;
}

void pow_kernel(KernelContext& context) {
  const Tensor& base = context.input(0);
  const Tensor& exponent = context.input(1);
  const auto raise = [&]<class T, class Exponent>(T (*power)(T, Exponent)) {
    compute_as(context, kDataTypeOf<T>, context.output(), [&](Tensor& y) {
      map_broadcast<T, Exponent, T>(context.threads(), context.scratch_converted(base, kDataTypeOf<T>),
                                    context.scratch_converted(exponent, kDataTypeOf<Exponent>), y, power);
    });
  };
  if (is_integer(base.type()) && is_integer(exponent.type())) {
    exponent.type() == DataType::kUInt64 ? raise(integer_power<uint64_t>) : raise(integer_power<int64_t>);
  } else if (base.type() == DataType::kFloat32 && exponent.type() == DataType::kFloat32) {
    raise(+[](float a, float b) { return std::pow(a, b); });
  } else {
    raise(+[](double a, double b) { return std::pow(a, b); });
  }
}

int write_power(const PointwiseWriter& write) {
  const int x = write.input(0);
  if (write.scalar(1) == 2.0F) return write.apply(Opcode::kMul, {x, x});
  if (write.scalar(1) == 3.0F) return write.apply(Opcode::kMul, {write.apply(Opcode::kMul, {x, x}), x});
  return write_fold<Opcode::kPow>(write);
}

void prelu_rule(ShapeContext& context) {
  require_common_type(context, kNumbers, {1});
  same_shape_rule(context);
  require_broadcasts_to(context, 1, context.shape(0), "the slope");
}

constexpr auto kLeakyRelu = []<class T>(T x, T slope) { return T() > x ? kTimes(x, slope) : x; };

void bit_shift_kernel(KernelContext& context) {
  check(context.attributes().has("direction"), "attribute 'direction' is missing");
  const bool left = context.attributes().choice("direction", {"LEFT", "RIGHT"}) == 0;
  combine<IntegerTypes>(context, context.input(0), context.input(1), [=]<class T>(T x, T bits) -> T {
    const bool shifts_all_out = std::cmp_less(bits, 0) || std::cmp_greater_equal(bits, 8 * sizeof(T));
    if (shifts_all_out) return !left && std::cmp_less(x, 0) ? -1 : 0;
    return left ? T(Wrapping<T>(x) << bits) : T(x >> bits);
  });
}

}  // namespace

void add_arithmetic_ops(Registry& registry) {
  const auto add = [&](std::string_view name, Arity inputs, void (*rule)(ShapeContext&), void (*kernel)(KernelContext&),
                       int (*write)(const PointwiseWriter&) = nullptr) {
    registry.add({.name = name,
                  .inputs = inputs,
                  .shape_rule = rule,
                  .kernel = kernel,
                  .traits = kWidens | kElementwise,
                  .pointwise = {write}});
  };
  add("Add", 2, size_arithmetic_rule<std::plus<>>, fold_kernel<NumberTypes, decltype(kPlus)>, write_fold<Opcode::kAdd>);
  add("Sub", 2, size_arithmetic_rule<std::minus<>>, fold_kernel<NumberTypes, decltype(kMinus)>,
      write_fold<Opcode::kSub>);
  add("Mul", 2, size_arithmetic_rule<std::multiplies<>>, fold_kernel<NumberTypes, decltype(kTimes)>,
      write_fold<Opcode::kMul>);
  add("Div", 2, size_arithmetic_rule<std::divides<>>, fold_kernel<NumberTypes, decltype(kQuotient)>,
      write_fold<Opcode::kDiv>);
  registry.add({.name = "Mod",
                .inputs = 2,
                .attributes = "fmod",
                .shape_rule = arithmetic_rule<kNumbers>,
                .kernel = mod_kernel,
                .traits = kWidens | kDiscontinuous | kElementwise});
  add("Pow", 2, pow_rule, pow_kernel, write_power);
  add("PRelu", 2, prelu_rule, fold_kernel<NumberTypes, decltype(kLeakyRelu)>, write_fold<Opcode::kPRelu>);
  registry.add({.name = "BitShift",
                .inputs = 2,
                .attributes = "direction",
                .shape_rule = arithmetic_rule<kIntegers>,
                .kernel = bit_shift_kernel,
                .traits = kElementwise});
  add("BitwiseAnd", 2, arithmetic_rule<kIntegers>, fold_kernel<IntegerTypes, std::bit_and<>>);
  add("BitwiseOr", 2, arithmetic_rule<kIntegers>, fold_kernel<IntegerTypes, std::bit_or<>>);
  add("BitwiseXor", 2, arithmetic_rule<kIntegers>, fold_kernel<IntegerTypes, std::bit_xor<>>);
  add("And", 2, arithmetic_rule<kBools>, fold_kernel<Types<bool>, std::bit_and<>>);
  add("Or", 2, arithmetic_rule<kBools>, fold_kernel<Types<bool>, std::bit_or<>>);
  add("Xor", 2, arithmetic_rule<kBools>, fold_kernel<Types<bool>, std::bit_xor<>>);
  constexpr Arity kOneOrMore{1, Arity::kAny};
  add("Max", kOneOrMore, arithmetic_rule<kNumbers>, fold_kernel<NumberTypes, decltype(kLarger)>,
      write_fold<Opcode::kMax>);
  add("Min", kOneOrMore, arithmetic_rule<kNumbers>, fold_kernel<NumberTypes, decltype(kSmaller)>,
      write_fold<Opcode::kMin>);
  add("Sum", kOneOrMore, arithmetic_rule<kFloats>, fold_kernel<NumberTypes, decltype(kPlus)>, write_fold<Opcode::kAdd>);
  add("Mean", kOneOrMore, arithmetic_rule<kFloats>, mean_kernel, [](const PointwiseWriter& write) {
    return write.apply(Opcode::kDiv,
                       {write_fold<Opcode::kAdd>(write), write.constant(static_cast<float>(write.num_inputs))});
  });
}

}  // namespace ferrule
