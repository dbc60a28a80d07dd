#include "core/convert.h"
#include "ops/contrib/block_quantized.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

Edge* random_product(TestModel& model, const Tensor& a, const BlockQuantizedMatrix& matrix, int64_t accuracy_level) {
  const auto bytes = [&](int64_t count) {
    return model.constant(converted(model.random({matrix.cols, count}, 0, 256), DataType::kUInt8));
  };
  Operation product{
      .op_type = "MatMulNBits", .attributes = matrix.attributes(), .domain = std::string(kMicrosoftDomain)};
  product.attributes.set({"accuracy_level", accuracy_level});
  const float largest = 0.1F / static_cast<float>(matrix.middle());
  Tensor scales = model.random({matrix.cols * matrix.blocks()}, -largest, largest);
  // Weights are then bfloat16 already, as which AMX multiplies them at this level.
  if (accuracy_level == BlockQuantizedMatrix::kByteAccuracy) {
    for (float& scale : scales.mutable_values<float>()) scale = std::ldexp(std::round(scale / largest * 15), -10);
  }
  return model.node(std::move(product),
                    {model.input(a), bytes(matrix.quant_bytes()), model.constant(scales),
                     model.one_in(2) ? nullptr : bytes(matrix.zero_bytes()), nullptr,
                     model.one_in(2) ? nullptr : model.weights({matrix.cols})},
                    1)[0];
}

BlockQuantizedMatrix random_matrix(TestModel& model, int bits) {
  return {model.between(1, 900), model.between(1, 100), bits, model.pick<int64_t>({16, 32, 64, 128, 256})};
}

TEST(BlockQuantizedGemm, AsFloats) {
  expect_agreement(60, "block-quantized gemm", [](TestModel& model) {
    const BlockQuantizedMatrix matrix = random_matrix(model, model.pick({4, 8}));
    const auto rows = model.pick<int64_t>({1, 2, 3, 4, 61});
    Edge* const y = random_product(model, model.random({1, rows, matrix.depth}), matrix, model.between(0, 3));
    model.output(with_random_epilogue(model, y, {1, rows, matrix.cols}));
  });
}

// Activations that are bytes already lose nothing by being rounded.
TEST(BlockQuantizedGemm, AsBytes) {
  expect_agreement(60, "block-quantized gemm", [](TestModel& model) {
    const BlockQuantizedMatrix matrix = random_matrix(model, 4);
    const auto rows = model.pick<int64_t>({1, 2, 5, 61});
    Tensor a = model.random({rows, matrix.depth}, -127, 127);
    for (int64_t i = 0; i < a.size(); ++i) {
      float& value = a.mutable_values<float>()[i];
      value = (i % matrix.depth % 16 == 0 ? -127 : std::round(value)) / 128;
    }
    model.output(with_random_epilogue(model, random_product(model, a, matrix, BlockQuantizedMatrix::kByteAccuracy),
                                      {rows, matrix.cols}));
  });
}

TEST(BlockQuantizedGemm, TwoBitsAreMultipliedAsFloats) {
  expect_agreement(5, "gemm", [](TestModel& model) {
    const BlockQuantizedMatrix matrix = random_matrix(model, 2);
    model.output(random_product(model, model.random({3, matrix.depth}), matrix, 0));
  });
}

TEST(BlockQuantizedGemm, DequantizedWeightsStayNarrow) {
  expect_agreement(40, "block-quantized gemm", [](TestModel& model) {
    const Shape shape{model.between(1, 300), model.between(2, 50)};
    const DataType type = model.pick({DataType::kInt4, DataType::kUInt4, DataType::kInt8, DataType::kUInt8});
    const auto block_size = model.pick<int64_t>({0, 16, 64});
    const Shape each = block_size > 0    ? Shape{ceil_div(shape[0], block_size), shape[1]}
                       : model.one_in(2) ? Shape()
                                         : Shape{shape[1]};
    const auto quants = [&](const Shape& own) {
      return model.constant(converted(converted(model.random(own, 0, 256), DataType::kUInt8), type));
    };
    Edge* const weights = model.op(
        "DequantizeLinear",
        {quants(shape), model.constant(model.random(each, 0, 0.01F)), model.one_in(2) ? nullptr : quants(each)},
        {{"axis", block_size > 0 ? 0 : 1}, {"block_size", block_size}});
    model.output(model.op("MatMul", {model.input({model.between(1, 9), shape[0]}), weights}));
  });
}

}  // namespace
}  // namespace ferrule
