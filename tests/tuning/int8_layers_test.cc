// Quantizing is tested apart from the tuner, whose choices follow the clock.
#include "support/test_model.h"
#include "tuning/output_error.h"
#include "tuning/samples.h"
#include "tuning/tunable_model.h"

namespace ferrule::tuning {
namespace {

struct AllInt8 {
  explicit AllInt8(const TestModel& model) {
    TunableModel tunable(model.model(), {});
    tunable.calibrate({&model.inputs(), 1}, [] {});
    const Session session = tunable.compile(Assignment(tunable.layers().size(), Arithmetic::kInt8), /*profiles=*/true);
    outputs = session.run(model.inputs());
    error = output_error(outputs, model.reference());
    for (const ProfileEvent& event : session.engine().take_profile().events) ++kernels[event.kernel];
  }

  std::vector<Value> outputs;
  double error;
  std::map<std::string, int> kernels;
};

// One channel in 16 is `factor` times as large. A channel has `run` neighbouring elements.
Tensor with_outliers(Tensor tensor, int64_t run, float factor) {
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.mutable_values<float>()[i] *= i / run % 16 == 0 ? factor : 1;
  return tensor;
}

TEST(Int8Layers, OutliersMoveIntoTheWeights) {
  TestModel model;
  Edge* const x = model.input(with_outliers(model.random({50, 64}), 1, 100));
  model.output(model.op("MatMul", {x, model.constant(with_outliers(model.random({64, 48}), 48, 0.01F))}));
  AllInt8 result(model);
  EXPECT_EQ(result.kernels["integer gemm"], 1);
  // With one scale for all channels it would be 0.4.
  EXPECT_LT(result.error, 0.04);
}

TEST(Int8Layers, AConvolutionTakesTheFactorsOfTheNextAndHandsItBytes) {
  TestModel model;
  Edge* const first =
      model.op("Conv", {model.input({1, 8, 12, 12}), model.constant(with_outliers(model.random({32, 8, 3, 3}), 72, 30)),
                        model.weights({32})});
  model.output(model.op(
      "Conv", {model.op("Relu", {first}), model.constant(with_outliers(model.random({20, 16, 3, 3}), 9, 0.03F))},
      {{"group", 2}}));
  AllInt8 result(model);
  EXPECT_EQ(result.kernels["integer gemm"], 2);
  EXPECT_EQ(result.kernels["pointwise"], 1);
  EXPECT_LT(result.error, 0.03);
}

TEST(Int8Layers, RoundingTheWeightsLeavesNoOffset) {
  TestModel model;
  Edge* const y =
      model.op("Gemm", {model.input(model.random({400, 512}, 0, 1)), model.weights({30, 512})}, {{"transB", 1}});
  model.output(model.op("ReduceMean", {y, model.ints({0})}));
  // Rounding each weight by itself would give 0.004.
  EXPECT_LT(AllInt8(model).error, 0.001);
}

TEST(Int8Layers, AHugeBiasBesideTinyWeightsFits) {
  TestModel model;
  model.output(model.op(
      "Gemm", {model.input({6, 32}), model.constant(model.random({32, 8}, -1e-12F, 1e-12F)), model.weights({8})}));
  EXPECT_LT(AllInt8(model).error, 1e-6);
}

TEST(Int8Layers, WhatIsNotFiniteStaysInFloats) {
  for (const bool is_in_weights : {false, true}) {
    TestModel model;
    std::array operands{model.random({6, 32}), model.random({32, 8})};
    operands.at(is_in_weights ? 1 : 0).mutable_values<float>()[3] = INFINITY;
    model.output(model.op("MatMul", {model.input(operands[0]), model.constant(operands[1])}));
    EXPECT_FALSE(AllInt8(model).kernels.contains("integer gemm"));
  }
}

TEST(TunableModel, ALevelHoldsForItsLayerAlone) {
  TestModel model;
  Edge* const hidden = model.op("MatMul", {model.input({20, 512}), model.weights({512, 512})});
  model.output(model.op("MatMul", {model.op("Relu", {hidden}), model.weights({512, 512})}));
  const TunableModel tunable(model.model(), {});
  const Session session = tunable.compile({Arithmetic::kHighest, Arithmetic::kHigh}, /*profiles=*/true);
  session.run(model.inputs());
  const std::vector<ProfileEvent> events = session.engine().take_profile().events;
  EXPECT_EQ(events.front().kernel, "gemm");
  EXPECT_EQ(events.back().kernel,
            model.kernels({.matmul_precision = MatmulPrecision::kHigh}, selected_isa()).begin()->first);
}

TEST(TuningSamples, BatchesAreCutUpAndAQuarterIsHeldBack) {
  const auto cut = [](const Shape& declared, const std::vector<Shape>& shapes) {
    ValueSpec input{.name = "x", .shape = std::vector<Dimension>()};
    for (const int64_t size : declared) input.shape->push_back({.size = size});
    std::vector<NamedValues> given;
    given.reserve(shapes.size());
    for (const Shape& shape : shapes) given.push_back({{"x", Tensor::zeros(DataType::kFloat32, shape)}});
    const Samples samples(given, {&input, 1});
    return std::tuple(samples.all.size(), samples.calibration_count, samples.all[0][0].second.tensor().shape());
  };
  constexpr int64_t kAny = Dimension::kDynamic;
  EXPECT_EQ(cut({kAny, 3}, {{8, 3}}), std::tuple(8U, 6U, Shape{1, 3}));
  EXPECT_EQ(cut({kAny, 3}, {{640, 3}}), std::tuple(64U, 48U, Shape{10, 3}));
  EXPECT_EQ(cut({kAny, 3}, {{8, 3}, {5, 3}}), std::tuple(2U, 1U, Shape{8, 3}));
  EXPECT_EQ(cut({2, 3}, {{8, 3}}), std::tuple(4U, 3U, Shape{2, 3}));
  EXPECT_EQ(cut({2, 3}, {{5, 2, 3}}), std::tuple(5U, 3U, Shape{2, 3}));
  EXPECT_THROW(cut({2, 3}, {{2, 3}}), Error);
}

TEST(OutputError, CountsLabelsAndSeesShapesAndNan) {
  const auto error = [](const Tensor& actual, const Tensor& expected) {
    return output_error(std::vector<Value>{actual}, std::vector<Value>{expected});
  };
  EXPECT_EQ(error(Tensor::of({4}, {1, 2, 3, 900}), Tensor::of({4}, {1, 2, 3, 4})), 0.25);
  EXPECT_DOUBLE_EQ(error(Tensor::of({3}, {3.0F, 5.0F, NAN}), Tensor::of({3}, {3.0F, 4.0F, NAN})), 0.2);
  EXPECT_EQ(error(Tensor::of({1}, {NAN}), Tensor::of({1}, {1.0F})), INFINITY);
  EXPECT_EQ(error(Tensor::of({1}, {1.0F}), Tensor::of({2}, {1.0F, 1.0F})), INFINITY);
}

}  // namespace
}  // namespace ferrule::tuning
