// The kernels that round their operands, and the promises of `matmul_precision`.
#include <cmath>

#include "support/seeded_test.h"

namespace ferrule {
namespace {

using enum MatmulPrecision;

void expect_promises_kept(int seeds, const std::function<void(TestModel&)>& build) {
  for (int seed = 0; seed < seeds; ++seed) {
    TestModel model(seed);
    build(model);
    ASSERT_TRUE(model.keeps_the_promise_of(kHigh)) << "with seed " << seed;
    ASSERT_TRUE(model.keeps_the_promise_of(kMedium)) << "with seed " << seed;
  }
}

bool has_int16_kernel(Isa isa) { return to_string(isa).starts_with("avx"); }

void scale_elements(Tensor& matrix, const std::function<float(int64_t row, int64_t col)>& factor_of) {
  for (int64_t i = 0; i < matrix.size(); ++i)
    matrix.mutable_values<float>()[i] *= factor_of(i / matrix.dim(1), i % matrix.dim(1));
}

TEST(MatmulPrecision, ALargeGemmTakesTheKernelOfItsLevel) {
  TestModel model;
  model.output(model.op("MatMul", {model.input({20, 512}), model.weights({512, 512})}));
  for (const Isa isa : supported_isas()) {
    if (isa == Isa::kAmx) continue;
    const auto kernel_at = [&](MatmulPrecision level) {
      return model.kernels({.matmul_precision = level}, isa).begin()->first;
    };
    EXPECT_EQ(kernel_at(kHighest), "gemm");
    EXPECT_EQ(kernel_at(kHigh), has_int16_kernel(isa) ? "int16 gemm" : "gemm");
    EXPECT_EQ(kernel_at(kMedium) != "gemm", has_int16_kernel(isa) || isa == Isa::kNeonI8mm);
  }
}

TEST(MatmulPrecision, ASmallGemmIsLeftToFma) {
  TestModel model;
  model.output(model.op("MatMul", {model.input({200, 8}), model.weights({8, 16})}));
  EXPECT_TRUE(model.kernels({.matmul_precision = kHigh}, selected_isa()).contains("gemm"));
}

TEST(MatmulPrecision, GemmsOfAnyShape) {
  expect_promises_kept(20, [](TestModel& model) {
    const int64_t rows = model.pick({1, 2, 7, 30, 75});
    const int64_t depth = model.one_in(5) ? model.between(1500, 3300) : model.between(100, 600);
    const int64_t cols = model.between(100, 280);
    const bool is_transposed = model.one_in(2);
    Edge* const weights = model.weights(is_transposed ? Shape{cols, depth} : Shape{depth, cols});
    Edge* const addend = model.one_in(2) ? model.op("Neg", {model.input({rows, cols})}) : model.weights({cols});
    Edge* const y =
        model.op("Gemm", {model.input({rows, depth}), weights, addend}, {{"transB", is_transposed}, {"alpha", 0.5F}});
    model.output(model.one_in(2) ? model.op("Relu", {y}) : y);
  });
}

TEST(MatmulPrecision, WeightsThatAreReadInPieces) {
  expect_promises_kept(1, [](TestModel& model) {
    model.output(model.op("MatMul", {model.input({2, 300}), model.weights({300, 4500})}));
  });
}

TEST(MatmulPrecision, EachMatrixOfABatchHasItsOwnScales) {
  expect_promises_kept(2, [](TestModel& model) {
    Tensor weights = model.random({3 * 200, 150});
    scale_elements(weights, [](int64_t row, int64_t) { return static_cast<float>(1 + row % 7); });
    model.output(model.op("MatMul", {model.input({3, 9, 200}), model.constant(weights.reshaped({3, 200, 150}))}));
  });
}

TEST(MatmulPrecision, Convolutions) {
  expect_promises_kept(10, [](TestModel& model) {
    const int64_t groups = model.pick({1, 1, 2});
    const int64_t inputs = model.pick({3, 21, 64, 190});
    const int64_t taps = inputs == 3 ? 7 : model.pick({1, 3, 3});
    model.output(
        model.op("Conv",
                 {model.input({1, groups * inputs, 9, model.between(7, 14)}),
                  model.weights({groups * model.between(65, 140), inputs, taps, taps})},
                 {{"group", groups}, {"pads", Shape(4, taps / 2)}, {"strides", Shape(2, model.between(1, 2))}}));
  });
}

TEST(MatmulPrecision, ASeparableBlock) {
  TestModel model;
  Edge* const wide = model.op("Conv", {model.input({1, 100, 40, 40}), model.weights({300, 100, 1, 1})});
  Edge* const filtered = model.op("Conv", {wide, model.weights({300, 1, 3, 3})}, {{"group", 300}});
  model.output(model.op("Conv", {filtered, model.weights({70, 300, 1, 1})}));
  EXPECT_TRUE(model.keeps_the_promise_of(kHigh));
  EXPECT_TRUE(model.keeps_the_promise_of(kMedium));
}

TEST(MatmulPrecision, RecurrentLayers) {
  expect_promises_kept(4, [](TestModel& model) {
    const bool is_lstm = model.one_in(2);
    const int64_t hidden = model.between(120, 170);
    const auto weights = [&](int64_t inputs) {
      return model.constant(model.random({2, (is_lstm ? 4 : 3) * hidden, inputs}, -0.08F, 0.08F));
    };
    model.output(model.op(is_lstm ? "LSTM" : "GRU",
                          {model.input({5, model.between(1, 15), 100}), weights(100), weights(hidden)},
                          {{"hidden_size", hidden}, {"direction", std::string("bidirectional")}}));
  });
}

TEST(MatmulPrecision, Attention) {
  expect_promises_kept(4, [](TestModel& model) {
    const int64_t depth = model.pick({64, 75, 128});
    const Shape keys{1, 2, model.between(200, 400), depth};
    model.output(model.op("Attention",
                          {model.input({1, 2, model.between(100, 220), depth}), model.input(keys), model.input(keys)},
                          {{"is_causal", model.one_in(2)}}));
  });
}

TEST(MatmulPrecision, InfinityAndNanComeOutAsFromFma) {
  expect_promises_kept(6, [](TestModel& model) {
    const int64_t depth = model.pick({200, 700, 1700});
    Tensor x = model.random({23, depth});
    Tensor weights = model.random({depth, 170});
    weights.mutable_values<float>()[5] = 1e-9F;
    x.mutable_values<float>()[0] = INFINITY;
    for (int i = 0; i < 6; ++i)
      x.mutable_values<float>()[model.between(depth, x.size() - 1)] = model.pick({INFINITY, -INFINITY, NAN});
    if (model.one_in(4))
      weights.mutable_values<float>()[model.between(0, weights.size() - 1)] = model.pick({INFINITY, NAN});
    model.output(model.op("Add", {model.op("MatMul", {model.input(x), model.constant(weights)}),
                                  model.op("Neg", {model.input({23, 170})})}));
  });
}

TEST(MatmulPrecision, InputsOfAnyMagnitude) {
  for (const float size : {1e-30F, 1e-18F, 1e-10F, 1e12F, 1e25F}) {
    expect_promises_kept(1, [&](TestModel& model) {
      model.output(model.op("MatMul", {model.input(model.random({8, 300}, -size, size)), model.weights({300, 200})}));
    });
  }
}

// Features of 0.01 lie beside some of 1e6. Each way to weigh them makes outputs that the small ones matter to.
TEST(MatmulPrecision, UnscaledFeaturesKeepTheirAccuracy) {
  const auto is_large = [](int64_t feature) { return feature % 16 == 0; };
  const std::function<float(int64_t, int64_t)> ways[] = {
      [&](int64_t feature, int64_t) { return is_large(feature) ? 1e-6F : 100; },
      [&](int64_t feature, int64_t) { return is_large(feature) ? 0.0F : 1; },
      [&](int64_t feature, int64_t output) { return is_large(feature) && output < 100 ? 0.0F : 1; },
      [&](int64_t feature, int64_t output) { return feature == output + 1 && !is_large(feature) ? 1.0F : 0; }};
  for (const auto& weight_of : ways) {
    expect_promises_kept(1, [&](TestModel& model) {
      Tensor x = model.random({9, 256});
      scale_elements(x, [&](int64_t, int64_t feature) { return is_large(feature) ? 1e6F : 0.01F; });
      Tensor weights = model.random({256, 200});
      scale_elements(weights, weight_of);
      Edge* const y = model.op("MatMul", {model.input(x), model.constant(weights)});
      model.output(model.op("Slice", {y, model.ints({0}), model.ints({100}), model.ints({1})}));
    });
  }
}

}  // namespace
}  // namespace ferrule
