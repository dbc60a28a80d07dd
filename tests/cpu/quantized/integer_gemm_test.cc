// Results are integers, so `agrees_with_reference` allows no difference in the 8-bit ones.
#include <limits>

#include "core/convert.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

Tensor random_quants(TestModel& model, const Shape& shape, DataType type) {
  return converted(model.random(shape, 0, 256), type);
}

DataType byte_type(TestModel& model) { return model.pick({DataType::kUInt8, DataType::kInt8}); }

// QLinearConv and QLinearMatMul have the same inputs, but for the bias.
std::vector<Edge*> linear_inputs(TestModel& model, const Shape& x, const Shape& weights, int64_t channels) {
  const DataType x_type = byte_type(model);
  const DataType weights_type = byte_type(model);
  const Shape each = model.one_in(2) ? Shape() : Shape{channels};
  return {model.input(random_quants(model, x, x_type)),     model.constant(model.random({}, 0.01F, 0.02F)),
          model.constant(random_quants(model, {}, x_type)), model.constant(random_quants(model, weights, weights_type)),
          model.constant(model.random(each, 0.01F, 0.02F)), model.constant(random_quants(model, each, weights_type)),
          model.constant(model.random({}, 0.2F, 2)),        model.constant(random_quants(model, {}, x_type))};
}

Attributes random_window(TestModel& model, int64_t groups) {
  return {{"pads", Shape{model.between(0, 2), model.between(0, 1), model.between(0, 1), model.between(0, 2)}},
          {"strides", Shape{model.between(1, 2), model.between(1, 2)}},
          {"dilations", Shape{model.one_in(4) ? 2 : 1, 1}},
          {"group", groups}};
}

// With powers of two for scales, floats make no rounding error that could move a quantized value.
Edge* dequantized(TestModel& model, Edge* quants, const Shape& each, int64_t axis, float scale) {
  Tensor scales = model.random(each);
  for (float& value : scales.mutable_values<float>()) value = value > 0 && !each.empty() ? scale / 2 : scale;
  return model.op("DequantizeLinear",
                  {quants, model.constant(scales), model.constant(random_quants(model, each, quants->info.type))},
                  {{"axis", axis}});
}

TEST(CpuIntegerGemm, TwoComputedOperands) {
  expect_agreement(40, "integer gemm", [](TestModel& model) {
    const int64_t depth = model.between(1, 70);
    std::vector<Edge*> inputs(4);
    const std::array<Shape, 2> shapes{Shape{2, model.between(1, 140), depth},
                                      Shape{model.between(1, 2), depth, model.between(1, 300)}};
    for (const size_t i : {0, 1}) {
      const DataType type = model.pick({DataType::kInt8, DataType::kUInt8});
      const auto bytes = [&](Edge* x) {
        return model.cast(model.cast(model.op("Mul", {x, model.number(128)}), DataType::kInt32), type);
      };
      inputs[i] = bytes(scrambled_input(model, shapes.at(i)));
      if (model.one_in(2)) inputs[i + 2] = bytes(model.input(Shape()));
    }
    model.output(model.op("MatMulInteger", inputs));
  });
}

TEST(IntegerGemm, ConvolutionsAndPooling) {
  expect_agreement(60, "integer gemm", [](TestModel& model) {
    const auto groups = model.pick<int64_t>({1, 1, 2});
    const auto inputs = model.pick<int64_t>({3, 5, 32});
    const int64_t outputs = groups * model.between(2, 40);
    const auto size = model.pick<int64_t>({1, 3});
    std::vector<Edge*> operands =
        linear_inputs(model, {model.between(1, 2), groups * inputs, 13, 11}, {outputs, inputs, size, size}, outputs);
    if (model.one_in(2))
      operands.push_back(model.constant(converted(model.random({outputs}, -9000, 9000), DataType::kInt32)));
    Edge* const y = model.op("QLinearConv", operands, random_window(model, groups));
    model.output(y);
    model.output(model.op("MaxPool", {y}, {{"kernel_shape", Shape{2, 2}}}));
  });
}

TEST(IntegerGemm, DepthwiseConvolutions) {
  expect_agreement(40, "integer depthwise", [](TestModel& model) {
    const int64_t channels = model.between(2, 70);
    const auto size = model.pick<int64_t>({3, 5});
    const std::vector<Edge*> operands =
        linear_inputs(model, {model.between(1, 2), channels, 14, 17}, {channels, 1, size, size}, channels);
    const Attributes window = random_window(model, channels);
    model.output(model.op("QLinearConv", operands, window));
    model.output(model.op("ConvInteger", {operands[0], operands[3], operands[2]}, window));
  });
}

TEST(IntegerGemm, MatrixProducts) {
  expect_agreement(40, "integer gemm", [](TestModel& model) {
    const int64_t depth = model.between(1, 250);
    const int64_t cols = model.between(1, 70);
    const std::vector<Edge*> operands = linear_inputs(model, {2, model.between(1, 40), depth}, {depth, cols}, cols);
    model.output(model.op("QLinearMatMul", operands));
    model.output(model.op("MatMulInteger", {operands[0], operands[3], operands[2], operands[5]}));
  });
}

TEST(IntegerGemm, TheLargestProductsDoNotSaturate) {
  constexpr int64_t kDepth = 2001;
  const auto filled = [](const Shape& shape, float value, DataType type) {
    return converted(TestModel().random(shape, value, value + 0.01F), type);
  };
  for (const Isa isa : supported_isas()) {
    for (const auto& [type, weight] :
         {std::pair{DataType::kUInt8, 255}, {DataType::kInt8, 127}, {DataType::kInt8, -128}}) {
      TestModel model;
      const auto quant = static_cast<float>(weight) - (weight < 0 ? 0.5F : 0);
      model.output(model.op("MatMulInteger", {model.input(filled({2, kDepth}, 255, DataType::kUInt8)),
                                              model.constant(filled({kDepth, 3}, quant, type))}));
      EXPECT_TRUE(model.kernels().contains("integer gemm"));
      EXPECT_EQ(Session(model.compile({}, isa)).run(model.inputs())[0].tensor().values<int32_t>()[0],
                kDepth * 255 * weight);
    }
  }
}

TEST(IntegerGemm, WeightsAroundTheLargestPairThatFitsSixteenBits) {
  expect_agreement(40, "integer gemm", [](TestModel& model) {
    const int64_t depth = model.between(1, 200);
    const auto bound = model.pick({20.0F, 32.9F, 40.0F, 64.9F});
    Tensor weights = model.random({depth, 40}, -bound, bound);
    const auto large = model.pick<float>({64, 65, -64, -65, 127});
    for (int i = 0; i < 6; ++i) {
      const int64_t place = model.between(0, weights.size() - 1);
      weights.mutable_values<float>()[place] = large;
      weights.mutable_values<float>()[(place + 40) % weights.size()] = large > 0 ? 64 : -64;
    }
    model.output(
        model.op("MatMulInteger", {model.input(converted(model.random({7, depth}, 254, 256), DataType::kUInt8)),
                                   model.constant(converted(weights, DataType::kInt8))}));
  });
}

TEST(IntegerGemm, BetweenDequantizeAndQuantize) {
  expect_agreement(40, "integer gemm", [](TestModel& model) {
    const bool is_conv = model.one_in(2);
    const int64_t outputs = model.between(2, 40);
    const Shape each = model.one_in(2) ? Shape() : Shape{outputs};
    Edge* const x = dequantized(
        model, model.input(random_quants(model, is_conv ? Shape{1, 6, 9, 9} : Shape{9, 60}, byte_type(model))), {}, 1,
        0.125F);
    Edge* const quants =
        model.constant(random_quants(model, is_conv ? Shape{outputs, 6, 3, 3} : Shape{60, outputs}, byte_type(model)));
    Edge* const weights = dequantized(model, quants, each, is_conv ? 0 : 1, 0.0625F);
    Edge* y = is_conv ? model.op("Conv", {x, weights}, random_window(model, 1)) : model.op("MatMul", {x, weights});
    if (model.one_in(2)) y = model.op("Relu", {y});
    model.output(model.one_in(3)
                     ? y
                     : model.op("QuantizeLinear",
                                {y, model.number(16), model.constant(random_quants(model, {}, byte_type(model)))}));
  });
}

TEST(IntegerGemm, DynamicQuantization) {
  expect_agreement(30, "integer gemm", [](TestModel& model) {
    const Shape shape{model.between(1, 50), model.between(1, 90)};
    const int64_t depth = model.between(1, 300);
    const std::vector<Edge*> x = model.node({.op_type = "DynamicQuantizeLinear"}, {model.input({shape[0], depth})}, 3);
    const DataType type = byte_type(model);
    Edge* const sums = model.op("MatMulInteger", {x[0], model.constant(random_quants(model, {depth, shape[1]}, type)),
                                                  x[2], model.constant(random_quants(model, {}, type))});
    Edge* const scales =
        model.op("Mul", {x[1], model.constant(model.random(model.one_in(2) ? Shape() : Shape{shape[1]}, 0, 0.001F))});
    model.output(with_random_epilogue(model, model.op("Mul", {model.cast(sums, DataType::kFloat32), scales}), shape));
  });
}

TEST(IntegerGemm, ElementwiseStepsOnBytes) {
  expect_agreement(20, "pointwise", [](TestModel& model) {
    const Shape shape = random_shape(model, 3, 30);
    const auto operand = [&](const Shape& own) {
      return dequantized(model, model.input(random_quants(model, own, byte_type(model))), {}, 1, 0.25F);
    };
    Edge* const sum = model.op("Add", {operand(shape), operand(narrowed(model, shape))});
    model.output(model.op("QuantizeLinear",
                          {sum, model.number(0.5), model.constant(random_quants(model, {}, byte_type(model)))}));
  });
}

TEST(IntegerGemm, AnActivationBetweenBytesIsOneLookup) {
  for (uint32_t seed = 0; seed < 10; ++seed) {
    TestModel model(seed);
    const auto quantized = [&](Edge* x, double scale) {
      return model.op("QuantizeLinear", {x, model.number(scale), model.scalar(DataType::kInt8, -100)});
    };
    Edge* const bytes = model.input(random_quants(model, {2, 37, 9}, byte_type(model)));
    Edge* const x = model.op("DequantizeLinear", {model.op("Transpose", {bytes}), model.number(0.0625)});
    Edge* const gate =
        model.op("DequantizeLinear", {quantized(model.op("HardSigmoid", {x}, {{"alpha", 0.25F}}), 0x1p-7),
                                      model.number(0x1p-7), model.scalar(DataType::kInt8, -100)});
    model.output(quantized(model.op("Mul", {gate, x}), 0.0625));
    ASSERT_TRUE(model.agrees_with_reference()) << "with seed " << seed;
    EXPECT_EQ(model.kernels(), (std::map<std::string, int>{{"copy", 1}, {"lookup", 1}}));
  }
}

TEST(IntegerGemm, QuantizingAndBack) {
  expect_agreement(20, "", [](TestModel& model) {
    Tensor x = model.random({3, 50}, -80, 80);
    std::ranges::copy(std::array{0.25F, 0.75F, -1.25F, 1e30F, std::numeric_limits<float>::quiet_NaN()},
                      x.mutable_values<float>().begin());
    Edge* const scale = model.number(0.5);
    Edge* const zero = model.one_in(3) ? nullptr : model.input(random_quants(model, {}, byte_type(model)));
    Edge* const quants = model.op("QuantizeLinear", {model.input(x), scale, zero});
    model.output(quants);
    model.output(model.op("DequantizeLinear", {quants, scale, zero}));
  });
}

}  // namespace
}  // namespace ferrule
