// What a GPU adds to the operators, whose results every test of a TestModel compares.
#include "support/gpu_test.h"

#include "core/convert.h"
#include "core/device_driver.h"
#include "ops/contrib/block_quantized.h"

namespace ferrule {
INSTANTIATE_TEST_SUITE_P(Devices, GpuTest, testing::Values("simulated", "cuda"),
                         [](const auto& info) { return std::string(info.param); });

namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_P(GpuTest, AProductTakesItsBiasItsResidualAndItsRelu) {
  Edge* const product = model.op("MatMul", {model.input({2, 5, 24}), model.weights({24, 12})});
  Edge* const biased = model.op("Add", {product, model.weights({12})});
  model.output(model.op("Relu", {model.op("Add", {biased, model.input({2, 5, 12})})}));
  EXPECT_THAT(kernels(), ElementsAre("gemm"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, SumsThatAreReadTwiceStayOutOfTheEpilogue) {
  Edge* const product = model.op("MatMul", {model.input({5, 24}), model.weights({24, 12})});
  model.output(model.op("Mul", {model.op("Relu", {model.op("Add", {product, model.weights({12})})}), product}));
  EXPECT_THAT(kernels(), ElementsAre("gemm", "pointwise"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, AVeryLargeBatchIsMultipliedInParts) {
  model.output(model.op("MatMul", {model.input({2, 32768, 1, 2}), model.input({2, 32768, 2, 2})}));
  EXPECT_THAT(kernels(), ElementsAre("gemm", "gemm"));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), model.reference()[0].tensor()));
}

TEST_P(GpuTest, AConvolutionTakesItsBiasItsResidualAndItsRelu) {
  const Attributes padded{{"pads", Shape{1, 1, 1, 1}}};
  const auto layer = [&](Edge* x) {
    return model.op("Conv", {x, model.weights({8, 8, 3, 3}), model.weights({8})}, padded);
  };
  Edge* const x = model.op("Relu", {layer(model.input({1, 8, 6, 6}))});
  model.output(model.op("GlobalAveragePool", {model.op("Relu", {model.op("Add", {layer(x), x})})}));
  EXPECT_THAT(kernels(), ElementsAre("copy", "conv", "conv", "reduce"));
  Options mixed = wholly_on(gpu());
  mixed.precision = Precision::kMixed;
  EXPECT_THAT(kernels(mixed), ElementsAre("pointwise", "conv", "conv", "reduce"));
  EXPECT_TRUE(is_close(run(mixed), expected(), 2e-3));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, TheEpilogueHasTheExactGeluOnlyAtMedium) {
  for (const char* form : {"tanh", "none"}) {
    Edge* const sums = model.op("Gemm", {model.input({5, 24}), model.weights({24, 12}), model.weights({12})});
    model.output(model.op("Gelu", {sums}, {{"approximate", form}}));
  }
  EXPECT_THAT(kernels(), ElementsAre("gemm", "gemm", "pointwise"));
  EXPECT_THAT(kernels(at(MatmulPrecision::kMedium)), ElementsAre("gemm", "gemm"));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), expected(), is_simulated() ? 1e-5 : 1e-3));
}

TEST_P(GpuTest, ABatchBeyondTheLimitOfAGridIsPooledAndConvolved) {
  Edge* const pooled = model.op("MaxPool", {model.input({65537, 1, 4})}, {{"kernel_shape", Shape{2}}});
  model.output(model.op("Conv", {pooled, model.weights({2, 1, 2})}));
  Options quiet = wholly_on(gpu());
  quiet.logger.threshold = Severity::kError;
  EXPECT_THAT(kernels(quiet), ElementsAre("pool", "conv", "copy"));
  EXPECT_TRUE(is_close(run(quiet), expected()));
}

TEST_P(GpuTest, EachPrecisionKeepsItsPromiseAndIsOnlyUsedWhenAskedFor) {
  add_layers();
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), expected()));
  Options allowing = wholly_on(gpu());
  allowing.allow_tf32 = true;
  Options mixed = wholly_on(gpu());
  mixed.precision = Precision::kMixed;
  for (const auto& [options, bound] : {std::pair{allowing, 0x1p-10},
                                       {at(MatmulPrecision::kHigh), 0x1p-10},
                                       {mixed, 0x1p-10},
                                       {at(MatmulPrecision::kMedium), 0x1p-7}}) {
    // Each of the two layers may be off by the unit roundoff. A real GPU is allowed to round, and need not.
    const double error = relative_error(run(options), expected());
    EXPECT_LT(error, bound);
    EXPECT_GE(error, is_simulated() ? bound / 8 : 0);
  }
}

TEST_P(GpuTest, A16BitModelKeepsItsTypeBetweenItsLayers) {
  for (const DataType type : {DataType::kFloat16, DataType::kBFloat16}) {
    const auto weights = [&](const Shape& shape) { return model.constant(converted(model.random(shape), type)); };
    const auto linear = [&](Edge* x) {
      return model.op("Add", {model.op("MatMul", {x, weights({16, 16})}), weights({16})});
    };
    Edge* const x = model.input(converted(model.random({3, 16}), type));
    Edge* const normal = model.op("LayerNormalization", {model.op("Add", {linear(x), x}), weights({16})});
    model.output(model.op("Softmax", {linear(model.op("Sigmoid", {normal}))}));
  }
  EXPECT_THAT(kernels(), ElementsAre("gemm", "normalize", "pointwise", "gemm", "softmax",  //
                                     "gemm", "normalize", "pointwise", "gemm", "softmax"));
  Options profiled = wholly_on(gpu());
  profiled.profiling = true;
  const Session session(model.compile(profiled));
  EXPECT_TRUE(is_close(run(session), expected(), 4e-3));
  for (const ProfileEvent& event : session.engine().take_profile().events) {
    if (event.kernel == "softmax" || event.kernel == "pointwise") {
      EXPECT_EQ(event.bytes, 2 * 3 * 16 * 2);
    }
  }
}

TEST_P(GpuTest, WhatA16BitModelComputesAsFloatStaysFloat) {
  Edge* const large = model.input(converted(model.random({3, 16}, 500, 1000), DataType::kFloat16));
  Edge* const x = model.cast(model.op("Abs", {large}), DataType::kFloat32);
  Edge* const squares = model.op("MatMul", {model.op("Mul", {x, x}), model.constant(model.random({16, 16}, 1, 2))});
  model.output(model.cast(model.op("Sqrt", {model.op("ReduceMean", {squares, model.ints({1})})}), DataType::kFloat16));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), expected(), 1e-3));
}

TEST_P(GpuTest, AnglesOfAnySizeAreReduced) {
#ifdef __MINGW32__
  GTEST_SKIP() << "MinGW's own sine, which the reference kernel calls, is off for such angles";
#endif
  Tensor angles = model.random({400});
  for (int i = 0; float& angle : angles.mutable_values<float>()) angle = std::ldexp(angle, i++ % 140 - 12);
  Edge* const x = model.input(angles);
  model.output(model.op(
      "Concat", {model.op("Sin", {x}), model.op("Cos", {x}), model.op("Atan", {model.op("Tan", {x})})}, {{"axis", 0}}));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), expected(), 3e-7));
}

TEST_P(GpuTest, QuantizedWeightsAreMultipliedThere) {
  for (const int bits : {4, 8}) {
    const BlockQuantizedMatrix matrix{.depth = 72, .cols = 10, .bits = bits, .block_size = 16};
    const auto bytes = [&](const Shape& shape) {
      return model.constant(converted(model.random(shape, 0, 255), DataType::kUInt8));
    };
    for (const int64_t rows : {1, 6, 20}) {
      const Operation gemm{"MatMulNBits", matrix.attributes(), std::string(kMicrosoftDomain)};
      Edge* const zeros = rows == 1 ? nullptr : bytes({10, matrix.zero_bytes()});
      Edge* const sums =
          model.node(gemm, {model.input({rows, 72}), bytes({10, 5, 2 * bits}), model.weights({10, 5}), zeros}, 1)[0];
      model.output(model.op("Add", {sums, model.input({rows, 10})}));
    }
  }
  EXPECT_THAT(kernels(),
              AllOf(Contains("quantized gemv").Times(4), Contains("dequantize").Times(2), Not(Contains("pointwise"))));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, ABadIndexIsAnErrorAndTheNextRunWorks) {
  Tensor indices = Tensor::of<int64_t>({2}, {1, 4});
  model.output(model.op("Gather", {model.input({4, 3}), model.input(indices)}));
  const Session session(model.compile(wholly_on(gpu())));
  EXPECT_THAT(error_of([&] { run(session); }), HasSubstr("out of range"));
  indices.mutable_values<int64_t>()[1] = -4;
  EXPECT_TRUE(is_close(run(session), model.reference()[0].tensor()));
}

TEST_P(GpuTest, TooMuchMemoryIsAnErrorAndLessIsNot) {
  EXPECT_THAT(error_of([] { DeviceDriver::of(gpu()).allocate(size_t{1} << 42); }), HasSubstr("too little memory"));
  EXPECT_EQ(Tensor::scalar(3.0F).to(gpu()).item(), 3);
}

}  // namespace
}  // namespace ferrule
