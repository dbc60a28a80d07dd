// Operators that map each element by itself: mathematical functions and activations.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/pointwise_writer.h"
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
void map_elements(const KernelContext& context, const Tensor& x, Tensor& y, Function function) {
  dispatch(Allowed{}, x.type(), [&]<class T> {
    using Result = decltype(function(T()));
    const auto* const all = reinterpret_cast<const Vectorizable<T>*>(x.values<T>().data());
    auto* const results = reinterpret_cast<Vectorizable<Result>*>(y.mutable_values<Result>().data());
    context.threads().for_ranges(x.size(), items_per_task(1), [&](int64_t begin, int64_t end, int /*worker*/) {
      const auto* const from = all;
      auto* const to = results;
      const Function own = function;
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) to[i] = own(from[i]);
    });
  });
}

// `Make` turns the attributes into the function.
template <class Allowed, class Make>
void unary_kernel(KernelContext& context) {
  map_elements<Allowed>(context, context.input(0), context.output(), Make()(context.attributes()));
}

using Write = int (*)(const PointwiseWriter&);

template <unsigned kClasses = kFloats, class Allowed = FloatTypes, class Make>
void add_kernel(Registry& registry, OpDef def, Make /*make*/) {
  def.shape_rule = def.shape_rule ? def.shape_rule : unary_rule<kClasses>;
  def.kernel = unary_kernel<Allowed, Make>;
  def.traits |= kWidens | kElementwise;
  registry.add(def);
}

template <unsigned kClasses = kFloats, class Allowed = FloatTypes, class Function>
void add_function(Registry& registry, std::string_view name, Function /*function*/, Write write = nullptr,
                  unsigned traits = 0) {
  add_kernel<kClasses, Allowed>(registry, {.name = name, .traits = traits, .pointwise = {write}},
                                [](const Attributes&) { return Function(); });
}

// `Function` takes an element and the typed attributes.
template <class Typed, class Function>
void add_parametric(Registry& registry, std::string_view name, Function /*function*/, Write write,
                    unsigned traits = 0) {
  add_kernel(registry, {.name = name, .attributes = typed<Typed>, .traits = traits, .pointwise = {write}},
             [](const Attributes& attributes) {
               return [given = attributes.as<Typed>()](auto x) { return Function()(x, given); };
             });
}

// For a function of real numbers that the standard also allows on integers.
template <class Function>
void map_as_real(KernelContext& context, Function function) {
  const Tensor& x = context.input(0);
  const DataType type = is_float(x.type()) ? x.type() : DataType::kFloat64;
  compute_as(context, type, context.output(),
             [&](Tensor& y) { map_elements<FloatTypes>(context, context.scratch_converted(x, type), y, function); });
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

constexpr auto kGelu = []<class T>(T x, GeluAttributes given) {
  constexpr T kRootOfHalf = std::numbers::sqrt2_v<T> / 2;
  constexpr T kRootOfTwoOverPi = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  // Both forms avoid adding 1 to a value near -1.
  if (given.uses_tanh()) return x * sigmoid(2 * kRootOfTwoOverPi * (x + T(0.044715) * x * x * x));
  return x * std::erfc(-x * kRootOfHalf) / 2;
};

int write_clamp(const PointwiseWriter& write, std::optional<float> low, std::optional<float> high) {
  constexpr float kUnbounded = std::numeric_limits<float>::infinity();
  return write.apply(Opcode::kClamp, {write.input(0)}, low.value_or(-kUnbounded), high.value_or(kUnbounded));
}

void clip_rule(ShapeContext& context) {
  require_common_type(context, kNumbers, {1, 2});
  require_single_value(context, 1, "the minimum");
  require_single_value(context, 2, "the maximum");
  same_shape_rule(context);
}

void clip_kernel(KernelContext& context) {
  dispatch(NumberTypes{}, context.input(0).type(), [&]<class T> {
    using Limits = std::numeric_limits<T>;
    const auto bound = [&](size_t index, T none) {
      return context.has_input(index) ? context.input(index).values<T>()[0] : none;
    };
    const T low = bound(1, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
    const T high = bound(2, Limits::has_infinity ? Limits::infinity() : Limits::max());
    map_elements<Types<T>>(context, context.input(0), context.output(),
                           [=](T x) { return clamp_keeping_nan(x, low, high); });
  });
}

void predicate_rule(ShapeContext& context) {
  context.set_type(0, DataType::kBool);
  unary_rule<kFloats>(context);
}

void add_real_functions(Registry& registry) {
  add_function(registry, "Acos", [](auto x) { return std::acos(x); }, write_unary<Opcode::kAcos>);
  add_function(registry, "Acosh", [](auto x) { return std::acosh(x); }, write_unary<Opcode::kAcosh>);
  add_function(registry, "Asin", [](auto x) { return std::asin(x); }, write_unary<Opcode::kAsin>);
  add_function(registry, "Asinh", [](auto x) { return std::asinh(x); }, write_unary<Opcode::kAsinh>);
  add_function(registry, "Atan", [](auto x) { return std::atan(x); }, write_unary<Opcode::kAtan>);
  add_function(registry, "Atanh", [](auto x) { return std::atanh(x); }, write_unary<Opcode::kAtanh>);
  add_function(
      registry, "Ceil", [](auto x) { return std::ceil(x); }, write_unary<Opcode::kCeil>, kRounds | kDiscontinuous);
  add_function(registry, "Cos", [](auto x) { return std::cos(x); }, write_unary<Opcode::kCos>);
  add_function(registry, "Cosh", [](auto x) { return std::cosh(x); }, write_unary<Opcode::kCosh>);
  add_function(registry, "Exp", [](auto x) { return std::exp(x); }, write_unary<Opcode::kExp>);
  add_function(registry, "Expm1", [](auto x) { return std::expm1(x); }, write_unary<Opcode::kExpm1>);
  add_function(
      registry, "Floor", [](auto x) { return std::floor(x); }, write_unary<Opcode::kFloor>, kRounds | kDiscontinuous);
  add_function(registry, "Log", [](auto x) { return std::log(x); }, write_unary<Opcode::kLog>);
  add_function(registry, "Log1p", [](auto x) { return std::log1p(x); }, write_unary<Opcode::kLog1p>);
  add_function(registry, "Reciprocal", [](auto x) { return 1 / x; }, write_unary<Opcode::kReciprocal>);
  add_function(
      registry, "Round", [](auto x) { return std::nearbyint(x); }, write_unary<Opcode::kRound>,
      kRounds | kDiscontinuous);
  add_function(registry, "Sin", [](auto x) { return std::sin(x); }, write_unary<Opcode::kSin>);
  add_function(registry, "Sinh", [](auto x) { return std::sinh(x); }, write_unary<Opcode::kSinh>);
  add_function(registry, "Sqrt", [](auto x) { return std::sqrt(x); }, write_unary<Opcode::kSqrt>);
  add_function(registry, "Tan", [](auto x) { return std::tan(x); }, write_unary<Opcode::kTan>);
  add_function(registry, "Tanh", [](auto x) { return std::tanh(x); }, write_unary<Opcode::kTanh>);
  registry.add({.name = "Erf",
                .shape_rule = unary_rule<kNumbers>,
                .kernel = erf_kernel,
                .traits = kWidens,
                .pointwise = {write_unary<Opcode::kErf>}});
}

void add_signs_and_tests(Registry& registry) {
  add_function<kNumbers, NumberTypes>(registry, "Abs", kMagnitude, write_unary<Opcode::kAbs>);
  add_function<kNumbers, NumberTypes>(registry, "Neg", kNegative, write_unary<Opcode::kNeg>);
  add_function<kNumbers, NumberTypes>(
      registry, "Sign", []<class T>(T x) { return is_nan(x) ? x : T(int{x > T()} - int{T() > x}); },
      write_unary<Opcode::kSign>, kRounds | kDiscontinuous);
  add_function<kIntegers, IntegerTypes>(registry, "BitwiseNot", []<class T>(T x) { return T(~x); });
  add_function<kBools, Types<bool>>(registry, "Not", [](uint8_t x) -> bool { return x == 0; });
  add_kernel(registry, {.name = "IsNaN", .shape_rule = predicate_rule, .traits = kDiscontinuous},
             [](const Attributes&) { return [](auto x) { return std::isnan(x); }; });
  add_kernel(registry,
             {.name = "IsInf",
              .attributes = "detect_negative detect_positive",
              .shape_rule = predicate_rule,
              .traits = kDiscontinuous},
             [](const Attributes& attributes) {
               return [negative = attributes.flag("detect_negative", true),
                       positive = attributes.flag("detect_positive", true)](auto x) {
                 return std::isinf(x) && (x < 0 ? negative : positive);
               };
             });
}

void add_plain_activations(Registry& registry) {
  add_function<kNumbers, NumberTypes>(
      registry, "Relu", []<class T>(T x) { return kLarger(x, T()); },
      [](const PointwiseWriter& write) { return write_clamp(write, 0, std::nullopt); });
  add_function(
      registry, "HardSwish", []<class T>(T x) { return x * hard_sigmoid(x, T(1) / 6, T(0.5)); },
      write_unary<Opcode::kHardSwish>);
  add_function(registry, "Mish", [](auto x) { return x * std::tanh(softplus(x)); }, write_unary<Opcode::kMish>);
  add_function(registry, "Sigmoid", [](auto x) { return sigmoid(x); }, write_unary<Opcode::kSigmoid>);
  add_function(registry, "Softplus", [](auto x) { return softplus(x); }, write_unary<Opcode::kSoftplus>);
  add_function(registry, "Softsign", [](auto x) { return x / (1 + std::abs(x)); }, write_unary<Opcode::kSoftsign>);
}

void add_parametric_activations(Registry& registry) {
  using Writer = const PointwiseWriter&;
  add_parametric<AlphaAttributes>(
      registry, "Celu", [](auto x, auto given) { return x < 0 ? given.alpha * std::expm1(x / given.alpha) : x; },
      [](Writer write) {
        const int alpha = write.constant(write.attributes.as<AlphaAttributes>().alpha);
        const int curve =
            write.apply(Opcode::kExpm1, {write.apply(Opcode::kDiv, {write_clamp(write, std::nullopt, 0), alpha})});
        return write.apply(Opcode::kAdd,
                           {write.apply(Opcode::kMul, {curve, alpha}), write_clamp(write, 0, std::nullopt)});
      });
  add_parametric<AlphaAttributes>(
      registry, "Elu", []<class T>(T x, auto given) { return elu<T>(x, given.alpha); },
      [](Writer write) {
        return write.apply(Opcode::kElu, {write.input(0)}, write.attributes.as<AlphaAttributes>().alpha, 1);
      });
  add_parametric<GeluAttributes>(registry, "Gelu", kGelu, [](Writer write) {
    return write.apply(write.attributes.as<GeluAttributes>().uses_tanh() ? Opcode::kGeluTanh : Opcode::kGelu,
                       {write.input(0)});
  });
  add_parametric<HardSigmoidAttributes>(
      registry, "HardSigmoid", []<class T>(T x, auto given) { return hard_sigmoid<T>(x, given.alpha, given.beta); },
      [](Writer write) {
        const auto [alpha, beta] = write.attributes.as<HardSigmoidAttributes>();
        return write.apply(Opcode::kHardSigmoid, {write.input(0)}, alpha, beta);
      });
  add_parametric<LeakyReluAttributes>(
      registry, "LeakyRelu", [](auto x, auto given) { return x < 0 ? given.alpha * x : x; },
      [](Writer write) {
        return write.apply(Opcode::kPRelu,
                           {write.input(0), write.constant(write.attributes.as<LeakyReluAttributes>().alpha)});
      });
  add_parametric<SeluAttributes>(
      registry, "Selu", []<class T>(T x, auto given) { return given.gamma * elu<T>(x, given.alpha); },
      [](Writer write) {
        const auto [alpha, gamma] = write.attributes.as<SeluAttributes>();
        return write.apply(Opcode::kElu, {write.input(0)}, alpha, gamma);
      });
  add_parametric<AlphaAttributes>(
      registry, "Swish", [](auto x, auto given) { return x * sigmoid(given.alpha * x); },
      [](Writer write) {
        return write.apply(Opcode::kSwish, {write.input(0)}, write.attributes.as<AlphaAttributes>().alpha);
      });
  add_parametric<AlphaAttributes>(
      registry, "ThresholdedRelu", [](auto x, auto given) { return x > given.alpha ? x : 0; }, nullptr, kDiscontinuous);
}

// The gate goes through `activation`, in at least float.
std::vector<Edge*> gated_linear_unit(const GraphBuilder& build, const Node& node, std::string_view activation) {
  const ValueInfo& gate = node.input(0)->info;
  const ValueInfo& value = node.input(1)->info;
  check(!gate.shape || !value.shape || may_be_equal(*gate.shape, *value.shape),
        "the gate and the value must have one shape, not {} and {}", gate.shape.value_or(Dims()),
        value.shape.value_or(Dims()));
  const auto widened = [&](Edge* x) { return is_narrow_float(gate.type) ? build.cast(x, DataType::kFloat32) : x; };
  Edge* const y =
      build.op("Mul", {build.op(activation, {widened(node.input(0))}, node.attributes), widened(node.input(1))});
  return {is_narrow_float(gate.type) ? build.cast(y, gate.type) : y};
}

}  // namespace

void add_unary_ops(Registry& registry) {
  registry.add(
      {.name = "GeGLU",
       .inputs = 2,
       .attributes = typed<GeluAttributes>,
       .expand = [](const GraphBuilder& build, const Node& node) { return gated_linear_unit(build, node, "Gelu"); }});
  registry.add(
      {.name = "SwiGLU",
       .inputs = 2,
       .attributes = typed<AlphaAttributes>,
       .expand = [](const GraphBuilder& build, const Node& node) { return gated_linear_unit(build, node, "Swish"); }});
  add_real_functions(registry);
  add_signs_and_tests(registry);
  add_plain_activations(registry);
  add_parametric_activations(registry);
  const auto write_clip = [](const PointwiseWriter& write) {
    return write_clamp(write, write.scalar(1), write.scalar(2));
  };
  registry.add({.name = "Clip",
                .inputs = {1, 3},
                .shape_rule = clip_rule,
                .kernel = clip_kernel,
                .traits = kWidens,
                .pointwise = {.write = write_clip, .fixed_inputs = {1, 2}}});
  registry.add({.name = "Shrink",
                .attributes = "bias lambd",
                .shape_rule = unary_rule<kNumbers>,
                .kernel = shrink_kernel,
                .traits = kWidens | kDiscontinuous});
}

}  // namespace ferrule
