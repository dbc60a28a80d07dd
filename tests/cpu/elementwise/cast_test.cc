#include <limits>
#include <numeric>

#include "core/convert.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

// Each element exactly, where `is_close` would let the largest hide the rest.
void expect_exact(const TestModel& model) {
  const Tensor expected = converted(model.reference()[0].tensor(), DataType::kFloat64);
  for (const Isa isa : supported_isas()) {
    EXPECT_TRUE(is_close(converted(Session(model.compile({}, isa)).run(model.inputs())[0].tensor(), DataType::kFloat64),
                         expected, 0));
  }
}

TEST(CpuCast, EveryHalfWidensExactly) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const DataType type : {DataType::kFloat16, DataType::kBFloat16}) {
    TestModel model;
    model.output(model.cast(model.input(Tensor::borrow(type, {std::ssize(bits)}, bits.data())), DataType::kFloat32));
    expect_exact(model);
  }
}

TEST(CpuCast, NarrowingRoundsTiesToEven) {
  // Multiples of 2^12 and their neighbours: ties of both types at every exponent, and infinity and NaN.
  std::vector<uint32_t> bits;
  for (uint32_t high = 0; high < 1 << 20; high += high % 64 < 18 ? 1 : 46)
    bits.insert(bits.end(), {(high << 12) - 1, high << 12, (high << 12) + 1});
  for (const DataType type : {DataType::kFloat16, DataType::kBFloat16}) {
    TestModel model;
    model.output(model.cast(model.input(Tensor::borrow(DataType::kFloat32, {std::ssize(bits)}, bits.data())), type));
    expect_exact(model);
  }
}

TEST(CpuCast, FloatsOfAnySizeWrapToBytes) {
  TestModel model;
  Tensor x = model.random({3000}, -1000, 1000);
  std::ranges::copy(std::array{3e9F, -3e9F, 1e30F, std::numeric_limits<float>::quiet_NaN()},
                    &x.mutable_values<float>()[2000]);
  model.output(model.cast(model.input(x), DataType::kInt8));
  expect_exact(model);
}

TEST(CpuCast, AnyLayoutThroughAnyType) {
  expect_agreement(40, "cast", [](TestModel& model) {
    Edge* const x = model.op("Mul", {scrambled_input(model, random_shape(model, 3, 30)), model.number(100)});
    const DataType type = model.pick(
        {DataType::kBool, DataType::kUInt8, DataType::kInt8, DataType::kInt32, DataType::kInt64, DataType::kFloat16});
    model.output(model.cast(model.cast(x, type), DataType::kFloat32));
  });
}

TEST(CpuCast, HalvesRunOnTheFloatKernels) {
  TestModel model;
  const auto fp16 = [&](const Shape& shape) { return converted(model.random(shape), DataType::kFloat16); };
  model.output(model.op("Softmax", {model.op("MatMul", {model.input(fp16({3, 20})), model.constant(fp16({20, 9}))})}));
  EXPECT_EQ(model.kernels(), (std::map<std::string, int>{{"cast", 2}, {"gemm", 1}, {"softmax", 1}}));
  constexpr double kHalfPrecision = 0x1p-10;
  EXPECT_TRUE(is_close(Session(model.compile()).run(model.inputs())[0].tensor(), model.reference()[0].tensor(),
                       kHalfPrecision));
}

}  // namespace
}  // namespace ferrule
