// What is particular to AMX. Every test that compares with the reference also runs on its emulation.
#include <cmath>

#include "support/emulated_amx.h"
#include "support/test_model.h"

namespace ferrule {
namespace {

class Amx : public testing::Test {
 protected:
  void SetUp() override {
    if (emulated_amx_kernels().empty()) GTEST_SKIP() << "the emulation needs AVX2";
  }

  static Tensor result_of(const TestModel& model, CpuUnderTest cpu, MatmulPrecision level = MatmulPrecision::kHighest) {
    return Session(model.compile({.matmul_precision = level}, cpu)).run(model.inputs())[0].tensor();
  }
};

TEST_F(Amx, EachLevelHasItsKernel) {
  TestModel model;
  model.output(model.op("MatMul", {model.input({40, 100}), model.weights({100, 70})}));
  for (const cpu::SimdKernels& amx : emulated_amx_kernels()) {
    const auto kernel_at = [&](MatmulPrecision level) {
      return model.kernels({.matmul_precision = level}, amx).begin()->first;
    };
    EXPECT_EQ(kernel_at(MatmulPrecision::kHighest), "amx gemm, six products");
    EXPECT_EQ(kernel_at(MatmulPrecision::kHigh), "amx gemm, three products");
    EXPECT_EQ(kernel_at(MatmulPrecision::kMedium), "amx gemm, one product");
  }
}

TEST_F(Amx, SixProductsAreAsCloseToDoubleAsFma) {
  for (const float low : {-1.0F, 0.0F}) {
    TestModel model;
    const Tensor x = model.random({40, 768}, low);
    const Tensor weights = model.random({768, 64}, low);
    model.output(model.op("MatMul", {model.input(x), model.constant(weights)}));
    TestModel wide;
    const auto doubles = [&](const Tensor& floats) { return wide.cast(wide.constant(floats), DataType::kFloat64); };
    wide.output(wide.cast(wide.op("MatMul", {doubles(x), doubles(weights)}), DataType::kFloat32));
    const Tensor exact = wide.reference()[0].tensor();
    for (const cpu::SimdKernels& amx : emulated_amx_kernels())
      EXPECT_LE(relative_error(result_of(model, amx), exact), relative_error(result_of(model, Isa::kAvx2), exact));
  }
}

TEST_F(Amx, RowsThatOverlapOrFillSeveralBands) {
  for (const int64_t rows : {2, 3, 17, 31, 33, 65, 97, 225, 257, 600}) {
    TestModel model(rows);
    model.output(model.op("MatMul", {model.input({rows, 420}), model.weights({420, 35})}));
    const Tensor expected = result_of(model, Isa::kAvx2);
    for (const cpu::SimdKernels& amx : emulated_amx_kernels())
      EXPECT_TRUE(is_close(result_of(model, amx), expected)) << rows;
  }
}

TEST_F(Amx, ExtremeNumbersComeOutAsFromFma) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const std::pair<float, float> cases[] = {
      {1e-39F, 1e30F}, {1e-36F, 1e20F}, {kLargest, 1e-20F}, {1e-20F, kLargest},
      {INFINITY, 1},   {1, -INFINITY},  {INFINITY, 0},      {1, std::bit_cast<float>(0x7FFFFFFF)}};
  for (const auto& [input, weight] : cases) {
    TestModel model;
    Tensor x = Tensor::zeros(DataType::kFloat32, {3, 40});
    Tensor weights = Tensor::zeros(DataType::kFloat32, {40, 20});
    x.mutable_values<float>()[47] = input;
    weights.mutable_values<float>()[7 * 20 + 3] = weight;
    model.output(model.op("MatMul", {model.input(x), model.constant(weights)}));
    const Tensor expected = result_of(model, Isa::kAvx2);
    for (const cpu::SimdKernels& amx : emulated_amx_kernels()) {
      EXPECT_LE(relative_error(result_of(model, amx), expected), 0x1p-22) << input << " times " << weight;
      EXPECT_LE(relative_error(result_of(model, amx, MatmulPrecision::kHigh), expected), 0x1p-13)
          << input << " times " << weight;
    }
  }
}

}  // namespace
}  // namespace ferrule
