// Which kernel takes which attention. The tests of the CPU's attention compare both with the reference.
#include "core/convert.h"
#include "support/gpu_test.h"

namespace ferrule {
namespace {

using testing::Contains;
using testing::ElementsAre;

TEST_P(GpuTest, AttentionIsOneKernel) {
  Edge* const scores = model.op("MatMul", {model.input({1, 3, 7, 8}), model.input({1, 3, 8, 70})});
  Edge* const weights = model.op("Softmax", {model.op("Add", {scores, model.input({1, 1, 7, 70})})});
  model.output(model.op("MatMul", {weights, model.input({1, 3, 70, 5})}));
  EXPECT_THAT(kernels(), ElementsAre("attention", "copy"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, AttentionTakesMemoryThatIsLinearInTheLength) {
  constexpr int64_t kLength = 1500;
  const auto heads = [&] { return model.input({1, 1, kLength, 4}); };
  model.output(model.op("Attention", {heads(), heads(), heads()}, {{"is_causal", 1}}));
  Options tight = wholly_on(gpu());
  tight.memory_limit = 64 * kLength * sizeof(float);
  EXPECT_TRUE(is_close(run(tight), run(Options())));
}

TEST_P(GpuTest, TheKeysOfFewQueriesAreSharedAmongBlocks) {
  model.output(
      model.op("Attention", {model.input({1, 6, 1, 8}), model.input({1, 2, 700, 8}), model.input({1, 2, 700, 8})}));
  EXPECT_THAT(kernels(), ElementsAre("attention", "merge attention"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, LargeHeadsTakeSmallerTiles) {
  for (const int64_t depth : {130, 512, 1000})
    model.output(model.op(
        "Attention", {model.input({1, 1, 9, depth}), model.input({1, 1, 21, depth}), model.input({1, 1, 21, depth})}));
  EXPECT_THAT(kernels(), Contains("attention").Times(3));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), expected()));
}

TEST_P(GpuTest, CudnnTakes16BitAttentionAndWhollyMaskedQueriesAreMended) {
  const auto halves = [&](const Tensor& values) { return model.input(converted(values, DataType::kFloat16)); };
  Tensor mask = model.random({2, 1, 40, 24});
  std::ranges::fill(mask.mutable_values<float>().subspan(3, 60), -INFINITY);
  model.output(model.op("Attention", {halves(model.random({2, 4, 40, 16})), halves(model.random({2, 2, 24, 16})),
                                      halves(model.random({2, 2, 24, 16})), halves(mask)}));
  EXPECT_THAT(kernels(), ElementsAre("pointwise", "cudnn attention", "copy"));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), expected(), 2e-3));
}

TEST_P(GpuTest, AtMediumCudnnTakesCausalAttentionAfterAPast) {
  const auto heads = [&](int64_t length) { return model.input({1, 2, length, 8}); };
  model.output(model.op("Attention", {heads(5), heads(5), heads(5), nullptr, heads(9), heads(9)}, {{"is_causal", 1}}));
  EXPECT_THAT(kernels(at(MatmulPrecision::kMedium)), Contains("cudnn attention"));
  EXPECT_LT(relative_error(run(at(MatmulPrecision::kMedium)), expected()), 0x1p-8);
}

}  // namespace
}  // namespace ferrule
