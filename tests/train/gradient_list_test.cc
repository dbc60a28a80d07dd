// Holds the list of the operators on floats that have no gradient. docs/training.md repeats it.
#include <gmock/gmock.h>

#include <iterator>
#include <sstream>

#include "ops/fused/fused.h"
#include "ops/registry.h"
#include "train/control_flow.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

// Their results are no floats, or do not vary smoothly with a float input.
constexpr const char* kNotDifferentiable = R"(
  And ArgMax ArgMin BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow CastMap CategoryMapper
  ConstantOfShape ConvInteger DequantizePacked DictVectorizer Equal EyeLike GatherBlockQuantized Greater GreaterOrEqual
  HammingWindow HannWindow ImageDecoder IsInf IsNaN LabelEncoder Less LessOrEqual MatMulInteger MelWeightMatrix
  Multinomial NonMaxSuppression NonZero Not OneHotEncoder Or Pack QLinearConv QLinearMatMul
  QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike RegexFullMatch Shape Size StringConcat
  StringNormalizer StringSplit TfIdfVectorizer Tokenizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
  Unpack Xor ZipMap)";
// Their weights are attributes, which cannot be trained. The linear ones have a gradient where they are a plain GEMM.
constexpr const char* kMissing = "LinearClassifier LinearRegressor SVMClassifier SVMRegressor";

TEST(Gradients, TheseOperatorsHaveNone) {
  std::vector<std::string> without;
  for (const OpDef* def : Registry::instance().all()) {
    const Node node({.op_type = std::string(def->name), .domain = std::string(def->domain)});
    const bool is_defined_in_others = def->expand && !def->needs_expansion;
    if (def->domain != kFusedDomain && !is_defined_in_others && !follows_flow(node) && !find_gradient(node, 1))
      without.emplace_back(def->name);
  }
  std::istringstream names(std::string(kNotDifferentiable) + " " + kMissing);
  EXPECT_THAT(without, testing::UnorderedElementsAreArray(std::istream_iterator<std::string>(names), {}));
}

}  // namespace
}  // namespace ferrule::train
