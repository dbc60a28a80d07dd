// Results are integers, so `agrees_with_reference` allows no difference in the 8-bit ones.
#include <limits>

#include "core/convert.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

Tensor random_levels(TestModel& model, const Shape& shape, DataType type) {
  return converted(model.random(shape, 0, 256), type);
}

DataType byte_type(TestModel& model) { return model.pick({DataType::kUInt8, DataType::kInt8}); }

// QLinearConv and QLinearMatMul have the same inputs, but for the bias.
std::vector<Edge*> linear_inputs(TestModel& model, const Shape& x, const Shape& weights, int64_t channels) {
  const DataType x_type = byte_type(model);
  const DataType weights_type = byte_type(model);
  const Shape each = model.one_in(2) ? Shape() : Shape{channels};
  return {model.input(random_levels(model, x, x_type)),     model.constant(model.random({}, 0.01F, 0.02F)),
          model.constant(random_levels(model, {}, x_type)), model.constant(random_levels(model, weights, weights_type)),
          model.constant(model.random(each, 0.01F, 0.02F)), model.constant(random_levels(model, each, weights_type)),
          model.constant(model.random({}, 0.2F, 2)),        model.constant(random_levels(model, {}, x_type))};
}

TEST(WidenQuantized, ConvolutionsAndPooling) {
  expect_agreement(
      30, "conv",
      [](TestModel& model) {
        const auto inputs = model.pick<int64_t>({3, 32});
        std::vector<Edge*> operands = linear_inputs(model, {1, inputs, 20, 20}, {32, inputs, 3, 3}, 32);
        if (model.one_in(2))
          operands.push_back(model.constant(converted(model.random({32}, -9000, 9000), DataType::kInt32)));
        Edge* const y = model.op("QLinearConv", operands, {{"pads", Shape(4, 1)}});
        model.output(model.op("MaxPool", {y}, {{"kernel_shape", Shape{2, 2}}}));
      },
      2);
}

TEST(WidenQuantized, MatrixProducts) {
  expect_agreement(30, "gemm", [](TestModel& model) {
    const int64_t depth = model.between(1, 250);
    const int64_t cols = model.between(1, 40);
    model.output(model.op("QLinearMatMul", linear_inputs(model, {2, 7, depth}, {depth, cols}, cols)));
  });
}

TEST(WidenQuantized, IntegerSumsStayExactEvenBeyondWhatAFloatHolds) {
  for (const int64_t depth : {258, 259, 2001}) {
    TestModel model;
    const auto highest = [&](const Shape& shape) {
      return converted(model.random(shape, 255, 255.5F), DataType::kUInt8);
    };
    model.output(model.op("MatMulInteger", {model.input(highest({2, depth})), model.constant(highest({depth, 3}))}));
    EXPECT_EQ(model.kernels().contains("gemm"), depth == 258);
    EXPECT_EQ(Session(model.compile()).run(model.inputs())[0].tensor().values<int32_t>()[0], depth * 255 * 255);
  }
}

TEST(WidenQuantized, AnIntegerConvolutionIsNotGivenToWinograd) {
  TestModel model;
  model.output(model.op("ConvInteger", {model.input(random_levels(model, {1, 32, 30, 30}, DataType::kUInt8)),
                                        model.constant(random_levels(model, {32, 32, 3, 3}, DataType::kInt8))}));
  EXPECT_TRUE(model.kernels().contains("conv"));
  EXPECT_TRUE(is_close(Session(model.compile()).run(model.inputs())[0].tensor(), model.reference()[0].tensor(), 0));
}

TEST(WidenQuantized, QuantizingAndBack) {
  expect_agreement(20, "pointwise", [](TestModel& model) {
    Tensor x = model.random({3, 50}, -80, 80);
    std::ranges::copy(std::array{0.25F, 0.75F, -1.25F, 1e30F, std::numeric_limits<float>::quiet_NaN()},
                      x.mutable_values<float>().begin());
    Edge* const scale = model.number(0.5);
    Edge* const zero = model.one_in(3) ? nullptr : model.input(random_levels(model, {}, byte_type(model)));
    Edge* const levels = model.op("QuantizeLinear", {model.input(x), scale, zero});
    model.output(levels);
    model.output(model.op("DequantizeLinear", {levels, scale, zero}));
  });
}

}  // namespace
}  // namespace ferrule
