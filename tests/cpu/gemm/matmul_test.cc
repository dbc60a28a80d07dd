#include "support/seeded_test.h"

namespace ferrule {
namespace {

// Sizes on both sides of a tile, a panel and a block of depth.
int64_t ragged(TestModel& model) { return model.one_in(6) ? model.between(250, 530) : model.between(1, 70); }

TEST(CpuMatMul, PackedWeights) {
  expect_agreement(80, "gemm", [](TestModel& model) {
    const int64_t depth = ragged(model);
    Shape shape = random_shape(model, model.between(0, 2), 14);
    shape.push_back(depth);
    Edge* const a = scrambled_input(model, shape);
    shape.back() = ragged(model);
    model.output(with_random_epilogue(model, model.op("MatMul", {a, model.weights({depth, shape.back()})}), shape));
  });
}

TEST(CpuMatMul, BatchesThatBroadcast) {
  expect_agreement(
      60, "batched gemm",
      [](TestModel& model) {
        Shape shape = random_shape(model, model.between(1, 3), 4);
        const int64_t rows = model.between(1, 30);
        const int64_t depth = model.between(1, 40);
        const int64_t cols = model.between(1, 70);
        const auto matrices = [&](Shape batch, int64_t height, int64_t width) {
          batch.push_back(height);
          batch.push_back(width);
          return batch;
        };
        const bool narrows_a = model.one_in(2);
        Edge* const a = scrambled_input(model, matrices(narrows_a ? narrowed(model, shape) : shape, rows, depth));
        Edge* const b = scrambled_input(model, matrices(narrows_a ? shape : narrowed(model, shape), depth, cols));
        model.output(with_random_epilogue(model, model.op("MatMul", {a, b}), matrices(shape, rows, cols)));
      },
      2);
}

TEST(CpuMatMul, ManyTinyMatrices) {
  expect_agreement(30, "batched gemm", [](TestModel& model) {
    const Shape shape{model.between(2, 900), model.between(1, 5), model.between(1, 4)};
    const int64_t depth = model.between(1, 5);
    Edge* const y = model.op("MatMul", {scrambled_input(model, {shape[0], shape[1], depth}),
                                        scrambled_input(model, {shape[0], depth, shape[2]})});
    model.output(with_random_epilogue(model, y, shape));
  });
}

TEST(CpuMatMul, GemmWithEveryAttribute) {
  expect_agreement(60, "gemm", [](TestModel& model) {
    const Shape shape{model.between(1, 40), ragged(model)};
    const int64_t depth = ragged(model);
    const bool transposes_a = model.one_in(2);
    const bool transposes_b = model.one_in(2);
    const Shape b = transposes_b ? Shape{shape[1], depth} : Shape{depth, shape[1]};
    std::vector<Edge*> inputs{model.input(transposes_a ? Shape{depth, shape[0]} : Shape{shape[0], depth}),
                              model.one_in(3) ? model.input(b) : model.weights(b)};
    if (!model.one_in(4)) inputs.push_back(model.weights(narrowed(model, shape)));
    Edge* const y = model.op("Gemm", inputs,
                             {{"transA", transposes_a},
                              {"transB", transposes_b},
                              {"alpha", model.pick({1.0F, -0.5F, 0.0F})},
                              {"beta", model.pick({1.0F, 2.5F, 0.0F})}});
    model.output(with_random_epilogue(model, y, shape));
  });
}

TEST(CpuMatMul, EinsumOfTwoOperands) {
  // Labels may repeat, be missing from the other operand or from the output, and broadcast from a size of 1.
  expect_agreement(100, "batched gemm", [](TestModel& model) {
    const Shape sizes = random_shape(model, 5, 7);
    std::string equation;
    std::vector<Edge*> operands;
    for (const char* separator : {",", "->"}) {
      Shape shape;
      for (int64_t axes = model.between(0, 4); axes > 0; --axes) {
        const int64_t label = model.between(0, 4);
        equation += static_cast<char>('a' + label);
        shape.push_back(model.one_in(10) ? 1 : sizes[label]);
      }
      equation += separator;
      operands.push_back(scrambled_input(model, shape));
    }
    for (const char label : std::string("daebc")) {
      if (equation.find(label) != std::string::npos && !model.one_in(3)) equation += label;
    }
    model.output(model.op("Einsum", operands, {{"equation", equation}}));
  });
}

TEST(CpuMatMul, AnEpilogueMayBroadcastTheProduct) {
  TestModel model;
  Edge* const product = model.op("MatMul", {model.input(model.random({1, 9}), true), model.weights({9, 20})});
  model.output(model.op("Relu", {model.op("Add", {product, model.input(model.random({5, 20}), true)})}));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuMatMul, AResidualThatIsAlsoTheLeftOperandIsNotOverwritten) {
  TestModel model;
  Edge* const x = model.op("Softmax", {model.input({40, 300})});
  Edge* const y = model.op("Add", {model.op("MatMul", {x, model.weights({300, 300})}), x});
  model.output(model.op("Softmax", {y}));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuMatMul, OneWeightMayBePackedAndReadAsItIs) {
  TestModel model;
  Edge* const weights = model.weights({12, 12});
  model.output(model.op("Add", {model.op("MatMul", {model.input({12, 12}), weights}), weights}));
  model.output(model.op("Gemm", {model.input({3, 12}), weights}, {{"transB", 1}}));
  model.output(model.op("MatMul", {model.input({5, 12}), weights}));
  model.output(weights);
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuMatMul, EmptyAndVectorOperands) {
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{
           {{0, 4}, {4, 3}}, {{2, 0}, {0, 3}}, {{2, 4}, {4, 0}}, {{4}, {4}}, {{3, 4}, {4}}, {{4}, {2, 4, 3}}}) {
    TestModel model;
    model.output(model.op("Sigmoid", {model.op("MatMul", {model.input(a), model.weights(b)})}));
    EXPECT_TRUE(model.agrees_with_reference());
  }
}

}  // namespace
}  // namespace ferrule
