// Operators that map each element by itself: mathematical functions and activations.
#include <algorithm>
#include <cmath>

#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

template <unsigned kClasses>
void unary_rule(ShapeContext& context) {
  require_class(context, 0, kClasses);
  same_shape_rule(context);
}

template <class Allowed, class Function>
void map_elements(const Tensor& x, Tensor& y, Function function) {
  dispatch(Allowed{}, x.type(), [&]<class T> {
    using Result = decltype(function(T()));
    Result* result = y.mutable_values<Result>().data();
    for (const T value : x.values<T>()) *result++ = function(value);
  });
}

// `Make` turns the attributes into the function.
template <class Allowed, class Make>
void unary_kernel(KernelContext& context) {
  map_elements<Allowed>(context.input(0), context.output(), Make()(context.attributes()));
}

template <unsigned kClasses = kFloats, class Allowed = FloatTypes, class Make>
void add_parametric(Registry& registry, std::string_view name, std::string_view attributes, Make /*make*/) {
  registry.add({.name = name,
                .attributes = attributes,
                .shape_rule = unary_rule<kClasses>,
                .kernel = unary_kernel<Allowed, Make>,
                .traits = kWidens});
}

template <unsigned kClasses = kFloats, class Allowed = FloatTypes, class Function>
void add_function(Registry& registry, std::string_view name, Function /*function*/) {
  add_parametric<kClasses, Allowed>(registry, name, "", [](const Attributes&) { return Function(); });
}

// For a function of real numbers that the standard also allows on integers.
template <class Function>
void map_as_real(KernelContext& context, Function function) {
  const Tensor& x = context.input(0);
  const DataType type = is_float(x.type()) ? x.type() : DataType::kFloat64;
  compute_as(context, type, context.output(),
             [&](Tensor& y) { map_elements<FloatTypes>(context.scratch_converted(x, type), y, function); });
}

void erf_kernel(KernelContext& context) {
  map_as_real(context, [](auto x) { return std::erf(x); });
}

void shrink_kernel(KernelContext& context) {
  const float bias = context.attributes().real("bias", 0);
  const float limit = context.attributes().real("lambd", 0.5F);
  map_as_real(context, [=]<class T>(T x) -> T {
    if (x < -limit) return x + bias;
    return x > limit ? x - bias : 0;
  });
}

bool gelu_uses_tanh(const Attributes& attributes) { return attributes.choice("approximate", {"none", "tanh"}) == 1; }

void gelu_rule(ShapeContext& context) {
  gelu_uses_tanh(context.attributes());
  unary_rule<kFloats>(context);
}

void gelu_kernel(KernelContext& context) {
  const bool use_tanh = gelu_uses_tanh(context.attributes());
  map_elements<FloatTypes>(context.input(0), context.output(), [=]<class T>(T x) {
    constexpr T kRootOfHalf = std::numbers::sqrt2_v<T> / 2;
    constexpr T kRootOfTwoOverPi = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
    // Both forms avoid adding 1 to a value near -1.
    if (use_tanh) return x * sigmoid(2 * kRootOfTwoOverPi * (x + T(0.044715) * x * x * x));
    return x * std::erfc(-x * kRootOfHalf) / 2;
  });
}

void clip_rule(ShapeContext& context) {
  require_common_type(context, kNumbers, {1, 2});
  require_single_value(context, 1, "the minimum");
  require_single_value(context, 2, "the maximum");
  same_shape_rule(context);
}

void clip_kernel(KernelContext& context) {
  dispatch(NumberTypes{}, context.input(0).type(), [&]<class T> {
    const T* const low = context.has_input(1) ? context.input(1).values<T>().data() : nullptr;
    const T* const high = context.has_input(2) ? context.input(2).values<T>().data() : nullptr;
    map_elements<Types<T>>(context.input(0), context.output(), [=](T x) {
      const T raised = low ? kLarger(x, *low) : x;
      return high ? kSmaller(raised, *high) : raised;
    });
  });
}

template <class Make>
void add_predicate(Registry& registry, std::string_view name, std::string_view attributes, Make /*make*/) {
  const auto rule = [](ShapeContext& context) {
    context.set_type(0, DataType::kBool);
    unary_rule<kFloats>(context);
  };
  registry.add({.name = name,
                .attributes = attributes,
                .shape_rule = rule,
                .kernel = unary_kernel<FloatTypes, Make>,
                .traits = kWidens});
}

void add_real_functions(Registry& registry) {
  add_function(registry, "Acos", [](auto x) { return std::acos(x); });
  add_function(registry, "Acosh", [](auto x) { return std::acosh(x); });
  add_function(registry, "Asin", [](auto x) { return std::asin(x); });
  add_function(registry, "Asinh", [](auto x) { return std::asinh(x); });
  add_function(registry, "Atan", [](auto x) { return std::atan(x); });
  add_function(registry, "Atanh", [](auto x) { return std::atanh(x); });
  add_function(registry, "Ceil", [](auto x) { return std::ceil(x); });
  add_function(registry, "Cos", [](auto x) { return std::cos(x); });
  add_function(registry, "Cosh", [](auto x) { return std::cosh(x); });
  add_function(registry, "Exp", [](auto x) { return std::exp(x); });
  add_function(registry, "Floor", [](auto x) { return std::floor(x); });
  add_function(registry, "Log", [](auto x) { return std::log(x); });
  add_function(registry, "Reciprocal", [](auto x) { return 1 / x; });
  add_function(registry, "Round", [](auto x) { return std::nearbyint(x); });
  add_function(registry, "Sin", [](auto x) { return std::sin(x); });
  add_function(registry, "Sinh", [](auto x) { return std::sinh(x); });
  add_function(registry, "Sqrt", [](auto x) { return std::sqrt(x); });
  add_function(registry, "Tan", [](auto x) { return std::tan(x); });
  add_function(registry, "Tanh", [](auto x) { return std::tanh(x); });
  registry.add({.name = "Erf", .shape_rule = unary_rule<kNumbers>, .kernel = erf_kernel, .traits = kWidens});
}

void add_signs_and_tests(Registry& registry) {
  add_function<kNumbers, NumberTypes>(registry, "Abs", kMagnitude);
  add_function<kNumbers, NumberTypes>(registry, "Neg", kNegative);
  add_function<kNumbers, NumberTypes>(registry, "Sign",
                                      []<class T>(T x) { return is_nan(x) ? x : T(int{x > T()} - int{T() > x}); });
  add_function<kIntegers, IntegerTypes>(registry, "BitwiseNot", []<class T>(T x) { return T(~x); });
  add_function<kBools, Types<bool>>(registry, "Not", [](bool x) { return !x; });
  add_predicate(registry, "IsNaN", "", [](const Attributes&) { return [](auto x) { return std::isnan(x); }; });
  add_predicate(registry, "IsInf", "detect_negative detect_positive", [](const Attributes& attributes) {
    return [negative = attributes.flag("detect_negative", true), positive = attributes.flag("detect_positive", true)](
               auto x) { return std::isinf(x) && (x < 0 ? negative : positive); };
  });
}

void add_plain_activations(Registry& registry) {
  add_function<kNumbers, NumberTypes>(registry, "Relu", []<class T>(T x) { return kLarger(x, T()); });
  add_function(registry, "HardSwish", []<class T>(T x) { return x * hard_sigmoid(x, T(1) / 6, T(0.5)); });
  add_function(registry, "Mish", [](auto x) { return x * std::tanh(softplus(x)); });
  add_function(registry, "Sigmoid", [](auto x) { return sigmoid(x); });
  add_function(registry, "Softplus", [](auto x) { return softplus(x); });
  add_function(registry, "Softsign", [](auto x) { return x / (1 + std::abs(x)); });
}

void add_parametric_activations(Registry& registry) {
  add_parametric(registry, "Celu", "alpha", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 1)](auto x) { return x < 0 ? alpha * std::expm1(x / alpha) : x; };
  });
  add_parametric(registry, "Elu", "alpha", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 1)]<class T>(T x) { return elu<T>(x, alpha); };
  });
  add_parametric(registry, "HardSigmoid", "alpha beta", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 0.2F), beta = attributes.real("beta", 0.5F)]<class T>(T x) {
      return hard_sigmoid<T>(x, alpha, beta);
    };
  });
  add_parametric(registry, "LeakyRelu", "alpha", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 0.01F)](auto x) { return x < 0 ? alpha * x : x; };
  });
  add_parametric(registry, "Selu", "alpha gamma", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 1.6732632F), gamma = attributes.real("gamma", 1.050701F)]<class T>(T x) {
      return gamma * elu<T>(x, alpha);
    };
  });
  add_parametric(registry, "Swish", "alpha", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 1)](auto x) { return x * sigmoid(alpha * x); };
  });
  add_parametric(registry, "ThresholdedRelu", "alpha", [](const Attributes& attributes) {
    return [alpha = attributes.real("alpha", 1)](auto x) { return x > alpha ? x : 0; };
  });
}

}  // namespace

void add_unary_ops(Registry& registry) {
  add_real_functions(registry);
  add_signs_and_tests(registry);
  add_plain_activations(registry);
  add_parametric_activations(registry);
  registry.add({.name = "Clip", .inputs = {1, 3}, .shape_rule = clip_rule, .kernel = clip_kernel, .traits = kWidens});
  registry.add(
      {.name = "Gelu", .attributes = "approximate", .shape_rule = gelu_rule, .kernel = gelu_kernel, .traits = kWidens});
  registry.add({.name = "Shrink",
                .attributes = "bias lambd",
                .shape_rule = unary_rule<kNumbers>,
                .kernel = shrink_kernel,
                .traits = kWidens});
}

}  // namespace ferrule
