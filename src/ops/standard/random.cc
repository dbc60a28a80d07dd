// Operators that draw random numbers.
#include "ops/standard/random.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

// Negative until it has been set.
std::atomic<int64_t> next_default_seed{-1};

// Gives each run of a node its own seed. With the attribute 'seed', every engine goes through the same ones.
class Seeds {
 public:
  explicit Seeds(const Attributes& attributes) : next_(first_seed(attributes)) {}

  // The step is odd and far from small numbers, so nodes with neighbouring seeds do not share streams.
  uint32_t next() const { return next_.fetch_add(0x9E3779B9, std::memory_order_relaxed); }

 private:
  static uint32_t first_seed(const Attributes& attributes) {
    if (!attributes.has("seed"))
      return next_default_seed < 0 ? std::random_device()() : static_cast<uint32_t>(next_default_seed++);
    const float seed = attributes.real("seed");
    const bool is_whole = seed >= 0 && seed < 0x1p32F && seed == std::trunc(seed);
    return is_whole ? static_cast<uint32_t>(seed) : std::bit_cast<uint32_t>(seed);
  }

  mutable std::atomic<uint32_t> next_;
};

// Doubles, from the generator that NumPy has, since ONNX's tests of Dropout expect its draws. The distributions of the
// standard library differ between its implementations, so they are not used.
class Stream {
 public:
  explicit Stream(const KernelContext& context) : engine_(context.prepared<Seeds>().next()) {}

  // In [0, 1), from 27 bits of one word and 26 of the next.
  double uniform() {
    const uint64_t high = engine_() >> 5;
    return static_cast<double>(high << 26 | engine_() >> 6) * 0x1p-53;
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log1p(-uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::mt19937 engine_;
};

// SplitMix64. Any word of its sequence can be had at once, so threads can share the work.
uint64_t random_word(uint64_t seed, uint64_t index) {
  uint64_t word = (seed << 32 ^ seed) + (index + 1) * 0x9E3779B97F4A7C15;
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
  word = (word ^ word >> 27) * 0x94D049BB133111EB;
  return word ^ word >> 31;
}

// `transform(u, v)` turns two uniform draws from [0, 1) into two elements.
template <class Transform>
void draw_floats(KernelContext& context, Transform transform) {
  const uint32_t seed = context.prepared<Seeds>().next();
  compute_as(context, DataType::kFloat32, context.output(), [&](Tensor& y) {
    const std::span<float> values = y.mutable_values<float>();
    context.threads().for_ranges(
        (y.size() + 1) / 2, items_per_task(8), [&](int64_t begin, int64_t end, int /*worker*/) {
          for (int64_t i = begin; i < end; ++i) {
            const uint64_t word = random_word(seed, i);
            const auto fraction = [&](int shift) {
              return static_cast<float>(static_cast<int32_t>(word >> shift & 0xFFFFFF)) * 0x1p-24F;
            };
            const auto [first, second] = transform(fraction(40), fraction(8));
            values[2 * i] = first;
            if (2 * i + 1 < std::ssize(values)) values[2 * i + 1] = second;
          }
        });
  });
}

void random_rule(ShapeContext& context) {
  const bool is_like = context.num_inputs() > 0;
  const DataType type = context.attributes().data_type("dtype", is_like ? context.type(0) : DataType::kFloat32);
  context.set_type(0, type);
  check(type == DataType::kUndefined || is_float(type), "the output must hold floating-point numbers, not {}", type);
  context.set_shape(0, is_like ? context.shape(0) : to_dims(context.attributes().integers("shape")));
}

void uniform_kernel(KernelContext& context) {
  const double low = context.attributes().real("low", 0);
  const double width = context.attributes().real("high", 1) - low;
  if (context.output().type() != DataType::kFloat64)
    return draw_floats(context,
                       [=](float u, float v) { return std::pair<float, float>(low + width * u, low + width * v); });
  Stream stream(context);
  generate(context, context.output(), [&](int64_t /*index*/) { return low + width * stream.uniform(); });
}

void normal_kernel(KernelContext& context) {
  const float mean = context.attributes().real("mean", 0);
  const float scale = context.attributes().real("scale", 1);
  if (context.output().type() != DataType::kFloat64) {
    return draw_floats(context, [=](float u, float v) {
      const float radius = scale * std::sqrt(-2 * std::log(1 - u));
      const float angle = 2 * std::numbers::pi_v<float> * v;
      return std::pair(mean + radius * std::cos(angle), mean + radius * std::sin(angle));
    });
  }
  Stream stream(context);
  generate(context, context.output(), [&](int64_t /*index*/) { return mean + scale * stream.normal(); });
}

void multinomial_rule(ShapeContext& context) {
  context.set_type(0, context.attributes().data_type("dtype", DataType::kInt32));
  require_class(context, 0, kFloats);
  const Dims& shape = context.shape(0, 2);
  check(shape[1] != 0, "there are no classes to draw from");
  context.set_shape(0, {shape[0], count_attribute(context.attributes(), "sample_size", 1)});
}

void multinomial_kernel(KernelContext& context) {
  const int64_t classes = context.input(0).dim(1);
  Tensor table = context.scratch_tensor(DataType::kFloat64, context.input(0).shape());
  store(context.input(0), table);
  const auto row = [&](int64_t index) { return table.mutable_values<double>().subspan(index * classes, classes); };
  for (int64_t i = 0; i < table.dim(0); ++i) {
    const double peak = std::ranges::max(row(i));
    double total = 0;
    for (double& entry : row(i)) entry = total += std::exp(entry - peak);
    check(total > 0, "row {} has no finite distribution", i);
  }
  Stream stream(context);
  const int64_t samples = context.output().dim(1);
  generate(context, context.output(), [&](int64_t i) {
    const std::span<double> totals = row(i / samples);
    return static_cast<double>(std::upper_bound(totals.begin(), totals.end() - 1, stream.uniform() * totals.back()) -
                               totals.begin());
  });
}

Edge* uniform_like(const GraphBuilder& build, Edge* x, std::optional<float> seed) {
  Attributes attributes{{"dtype", static_cast<int64_t>(DataType::kFloat64)}};
  if (seed) attributes.set({"seed", Attribute::Content(*seed)});
  return build.op("RandomUniformLike", {x}, std::move(attributes));
}

std::vector<Edge*> expand_bernoulli(const GraphBuilder& build, const Node& node) {
  Edge* x = node.input(0);
  Edge* draws =
      uniform_like(build, x, node.attributes.has("seed") ? std::optional(node.attributes.real("seed")) : std::nullopt);
  return {build.cast(build.op("Less", {draws, build.cast(x, DataType::kFloat64)}),
                     node.attributes.data_type("dtype", x->info.type))};
}

std::vector<Edge*> expand_dropout(const GraphBuilder& build, const Node& node) {
  Edge* x = node.input(0);
  Edge* training = node.input(2);
  if (training == nullptr || (training->value() && to_int(*training->value()) == 0)) {
    return {x, build.op("ConstantOfShape", {build.op("Shape", {x})}, {{"value", Tensor::of({1}, {true})}})};
  }
  const auto real = [&](double value) { return build.scalar(DataType::kFloat64, value); };
  Edge* given = node.input(1) ? build.cast(node.input(1), DataType::kFloat64) : real(0.5);
  Edge* ratio = build.op("Reshape", {build.op("Where", {training, given, real(0)}), build.ints({})});
  // A float holds 24 bits of the seed exactly.
  const auto seed = static_cast<float>(node.attributes.integer("seed", 0) & 0xFFFFFF);
  Edge* mask =
      build.op("GreaterOrEqual",
               {uniform_like(build, x, node.attributes.has("seed") ? std::optional(seed) : std::nullopt), ratio});
  Edge* scaled = build.op("Div", {build.cast(x, DataType::kFloat64), build.op("Sub", {real(1), ratio})});
  return {build.cast(build.op("Where", {mask, scaled, real(0)}), x->info.type), mask};
}

}  // namespace

void seed_random_operators(uint32_t seed) { next_default_seed = seed; }

void add_random_ops(Registry& registry) {
  const auto add = [&](std::string_view name, Arity inputs, std::string_view attributes, void (*kernel)(KernelContext&),
                       void (*rule)(ShapeContext&) = random_rule) {
    registry.add({.name = name,
                  .inputs = inputs,
                  .attributes = attributes,
                  .shape_rule = rule,
                  .kernel = kernel,
                  .traits = kRandom,
                  .prepare = prepare_as<Seeds>});
  };
  add("Multinomial", 1, "dtype sample_size seed", multinomial_kernel, multinomial_rule);
  add("RandomNormal", 0, "dtype mean scale seed shape", normal_kernel);
  add("RandomNormalLike", 1, "dtype mean scale seed", normal_kernel);
  add("RandomUniform", 0, "dtype high low seed shape", uniform_kernel);
  add("RandomUniformLike", 1, "dtype high low seed", uniform_kernel);
  registry.add({.name = "Bernoulli", .attributes = "dtype seed", .expand = expand_bernoulli});
  registry.add(
      {.name = "Dropout", .inputs = {1, 3}, .outputs = {1, 2}, .attributes = "seed", .expand = expand_dropout});
}

}  // namespace ferrule
