#include <cmath>
#include <limits>

#include "support/seeded_test.h"

namespace ferrule {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

constexpr std::array kUnary{
    "Abs",       "Ceil",     "Cos",  "Elu",   "Erf",        "Exp",  "Floor", "Gelu", "HardSigmoid", "HardSwish",
    "LeakyRelu", "Log",      "Mish", "Neg",   "Reciprocal", "Relu", "Round", "Selu", "Sigmoid",     "Sin",
    "Softplus",  "Softsign", "Sqrt", "Swish", "Tanh",       "Acos", "Acosh", "Asin", "Asinh",       "Atan",
    "Atanh",     "Celu",     "Cosh", "Expm1", "Log1p",      "Sign", "Sinh",  "Tan"};
constexpr std::array kBinary{"Add", "Div", "Max", "Min", "Mul", "PRelu", "Pow", "Sub", "Sum"};

// Every scale of number, with the edges of each function's range and the values that are not numbers.
std::vector<float> awkward_floats() {
  std::vector<float> values{0, -0.0F, 0.5F, 0.49999997F, -2.5F, kInfinity, -kInfinity, kNan};
  for (int step = -40 * 8; step < 38 * 8; step += std::abs(step) < 24 ? 1 : 11) {
    values.push_back(std::pow(10.0F, static_cast<float>(step) / 8));
    values.push_back(-values.back());
  }
  for (int step = -1100; step < 1100; step += 3) values.push_back(static_cast<float>(step) * 0.1003F);
  return values;
}

// Each element on its own scale, unlike `is_close`.
void expect_each_close(const TestModel& model, const std::string& name) {
  const Tensor expected = model.reference()[0].tensor();
  for (const Isa isa : supported_isas()) {
    const Tensor actual = Session(model.compile({}, isa)).run(model.inputs())[0].tensor();
    for (int64_t i = 0; i < actual.size(); ++i) {
      const float got = actual.values<float>()[i];
      const float want = expected.values<float>()[i];
      const float x = model.inputs()[0].second.tensor().values<float>()[i];
      // Where these pass through 0, a float can be right only to the precision of the terms that cancel.
      const bool cancels = name == "Gelu" || name == "Sin" || name == "Cos" || name.starts_with("Hard");
      const float tolerance = 2e-6F * std::abs(want) + (cancels ? 1e-6F : 1e-35F);
      ASSERT_TRUE(got == want || std::abs(got - want) <= tolerance || (std::isnan(got) && std::isnan(want)))
          << name << "(" << x << ") on " << to_string(isa) << " is " << got << ", not " << want;
    }
  }
}

TEST(CpuPointwise, UnaryFunctionsHoldOverTheWholeRange) {
  const std::vector<float> values = awkward_floats();
  for (const char* name : kUnary) {
    TestModel model;
    model.output(model.op(name, {model.input(Tensor::of({std::ssize(values)}, values))}));
    expect_each_close(model, name);
    EXPECT_EQ(model.kernels(), (std::map<std::string, int>{{"pointwise", 1}})) << name;
  }
  TestModel model;
  model.output(model.op("Gelu", {model.input(Tensor::of({std::ssize(values)}, values))},
                        {{"approximate", std::string("tanh")}}));
  expect_each_close(model, "Gelu");
}

TEST(CpuPointwise, BinaryFunctionsKeepInfinityAndNan) {
  const std::vector<float> specials{0, 1, -2.5F, 3, kInfinity, -kInfinity, kNan};
  std::vector<float> firsts;
  std::vector<float> seconds;
  for (const float first : specials) {
    firsts.insert(firsts.end(), specials.size(), first);
    seconds.insert(seconds.end(), specials.begin(), specials.end());
  }
  for (const char* name : kBinary) {
    TestModel model;
    const Shape shape{std::ssize(firsts)};
    model.output(model.op(name, {model.input(Tensor::of(shape, firsts)), model.input(Tensor::of(shape, seconds))}));
    expect_each_close(model, name);
  }
}

TEST(CpuPointwise, ChainsBroadcastOverAnyLayout) {
  expect_agreement(150, "pointwise", [](TestModel& model) {
    const int64_t rank = model.between(0, 4);
    const Shape shape = random_shape(model, rank, model.one_in(6) ? std::array{1, 40000, 300, 50, 20}.at(rank) : 11);
    std::vector<Edge*> values{scrambled_input(model, shape)};
    const auto earlier = [&] { return values[model.between(0, std::ssize(values) - 1)]; };
    for (int64_t steps = model.between(1, 14); steps > 0; --steps) {
      Edge* const other = model.one_in(2) ? earlier() : scrambled_input(model, narrowed(model, shape));
      Edge* next = model.op(model.pick({"Add", "Mul", "Sub", "Max"}), {values.back(), other});
      if (model.one_in(3)) next = model.op(model.pick({"Tanh", "Relu", "Sigmoid"}), {next});
      if (model.one_in(6))
        next = model.op("Where", {model.input(model.random_bools(narrowed(model, shape))), next, earlier()});
      values.push_back(next);
      if (model.one_in(10)) model.output(next);
    }
    model.output(values.back());
  });
}

TEST(CpuPointwise, AScaleAndAShiftForEachChannel) {
  expect_agreement(40, "pointwise", [](TestModel& model) {
    const Shape shape{2, model.between(1, 40), model.between(1, 700)};
    Edge* const scaled = model.op("Mul", {scrambled_input(model, shape), model.input(narrowed(model, shape))});
    Edge* const y = model.op("Add", {scaled, model.one_in(6) ? scaled : model.input(narrowed(model, shape))});
    model.output(model.one_in(2) ? model.op("Relu", {y}) : y);
  });
}

TEST(CpuQuantize, AScaleForEachChannel) {
  expect_agreement(30, "quantize", [](TestModel& model) {
    using enum DataType;
    const Shape shape{2, model.between(2, 5), model.between(64, 9000)};
    Edge* const scales = model.constant(model.random({shape[1]}, 1e-5F, 1e-2F));
    Edge* const zeros =
        model.cast(model.constant(model.random({shape[1]}, 0, 100)), model.pick({kInt8, kUInt8, kInt16, kUInt16}));
    Edge* const quants = model.op("QuantizeLinear", {model.input(shape), scales, zeros});
    model.output(quants);
    model.output(model.op("DequantizeLinear", {quants, scales, zeros}));
  });
}

TEST(CpuPointwise, AClampInAnEpilogueKeepsNan) {
  TestModel model;
  Tensor x = model.random({7, 5});
  x.mutable_values<float>()[11] = kNan;
  model.output(model.op("Relu", {model.op("MatMul", {model.input(x), model.weights({5, 19})})}));
  EXPECT_TRUE(model.agrees_with_reference());
}

}  // namespace
}  // namespace ferrule
