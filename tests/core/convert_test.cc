#include "core/convert.h"

#include <cmath>

#include "core/data_type.h"
#include "support/outcomes.h"

namespace ferrule {
namespace {

using testing::ElementsAre;

TEST(Convert, FloatsTruncateAndIntegersWrap) {
  EXPECT_THAT(elements_of<int32_t>(converted(Tensor::of<float>({3}, {1.9F, -1.9F, NAN}), DataType::kInt32)),
              ElementsAre(1, -1, 0));
  EXPECT_THAT(elements_of<int8_t>(converted(Tensor::of<int32_t>({2}, {200, -129}), DataType::kInt8)),
              ElementsAre(-56, 127));
  EXPECT_THAT(elements_of<int64_t>(converted(Tensor::of<double>({2}, {1e30, -1e30}), DataType::kInt64)),
              ElementsAre(INT64_MAX, INT64_MIN));
  EXPECT_THAT(elements_of<bool>(converted(Tensor::of<float>({3}, {0.1F, -0.0F, NAN}), DataType::kBool)),
              ElementsAre(true, false, true));
}

TEST(Convert, LargeIntegersKeepEveryBit) {
  EXPECT_EQ(to_int(converted(Tensor::scalar<uint64_t>(INT64_MAX - 1), DataType::kInt64)), INT64_MAX - 1);
}

TEST(Convert, SubByteIntegersKeepTheirSign) {
  const Tensor narrow = converted(Tensor::of<int32_t>({4}, {-8, -1, 7, 8}), DataType::kInt4);
  EXPECT_THAT(to_ints(narrow), ElementsAre(-8, -1, 7, -8));
}

TEST(Convert, ASingleValueMustBeSingle) {
  EXPECT_TRUE(is_refused("shape [2]", [] { to_double(Tensor::of<float>({2}, {1, 2})); }));
}

struct NarrowFloat {
  DataType type;
  double largest;
  double smallest;
};

class NarrowFloats : public testing::TestWithParam<NarrowFloat> {};

TEST_P(NarrowFloats, EveryFiniteValueSurvivesARoundTrip) {
  const DataType type = GetParam().type;
  double largest = 0;
  double smallest = INFINITY;
  for (uint32_t bits = 0; bits < 1U << bit_width(type); ++bits) {
    const double value = decode_narrow_float(bits, type);
    if (!std::isfinite(value)) continue;
    ASSERT_EQ(encode_narrow_float(value, type), bits) << value;
    largest = std::max(largest, value);
    if (value > 0) smallest = std::min(smallest, value);
  }
  EXPECT_EQ(largest, GetParam().largest);
  EXPECT_EQ(smallest, GetParam().smallest);
}

INSTANTIATE_TEST_SUITE_P(Types, NarrowFloats,
                         testing::Values(NarrowFloat{DataType::kFloat16, 65504, 0x1p-24},
                                         NarrowFloat{DataType::kBFloat16, 0x1.FEp127, 0x1p-133},
                                         NarrowFloat{DataType::kFloat8E4M3FN, 448, 0x1p-9},
                                         NarrowFloat{DataType::kFloat8E4M3FNUZ, 240, 0x1p-10},
                                         NarrowFloat{DataType::kFloat8E5M2, 57344, 0x1p-16},
                                         NarrowFloat{DataType::kFloat8E5M2FNUZ, 57344, 0x1p-17},
                                         NarrowFloat{DataType::kFloat4E2M1, 6, 0.5},
                                         NarrowFloat{DataType::kFloat6E2M3, 7.5, 0.125},
                                         NarrowFloat{DataType::kFloat6E3M2, 28, 0.0625},
                                         NarrowFloat{DataType::kFloat8E8M0, 0x1p127, 0x1p-127}),
                         [](const auto& test) { return std::string(to_string(test.param.type)); });

double rounded(double value, DataType type, Rounding rounding = {}) {
  return decode_narrow_float(encode_narrow_float(value, type, rounding), type);
}

TEST(NarrowFloat, TiesGoToEven) {
  EXPECT_EQ(rounded(2049, DataType::kFloat16), 2048);
  EXPECT_EQ(rounded(2051, DataType::kFloat16), 2052);
  EXPECT_EQ(rounded(2049.0000001, DataType::kFloat16), 2050);
  EXPECT_EQ(rounded(257, DataType::kBFloat16), 256);
}

TEST(NarrowFloat, OnlyEightBitFloatsSaturate) {
  EXPECT_EQ(rounded(1e6, DataType::kFloat16), INFINITY);
  EXPECT_EQ(rounded(1e6, DataType::kFloat8E4M3FN), 448);
  EXPECT_EQ(rounded(1e6, DataType::kFloat8E5M2, {.saturate = false}), INFINITY);
  EXPECT_TRUE(std::isnan(rounded(1e6, DataType::kFloat8E4M3FN, {.saturate = false})));
}

}  // namespace
}  // namespace ferrule
