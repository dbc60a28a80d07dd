#include "core/device_driver.h"
#include "generation/sampler.h"
#include "support/gpu_test.h"

namespace ferrule {
namespace {

std::vector<int64_t> draw_on(Device device, const Tensor& logits, std::vector<TokenDraw> draws) {
  Tensor rows = logits.to(device);
  Tensor tokens = Tensor::empty(DataType::kInt64, {std::ssize(draws)}, device);
  for (int64_t i = 0; i < std::ssize(draws); ++i) {
    draws[i].logits = static_cast<float*>(rows.mutable_data()) + i * logits.dim(1);
    draws[i].token = static_cast<int64_t*>(tokens.mutable_data()) + i;
  }
  EXPECT_TRUE(DeviceDriver::of(device).default_queue()->draw_tokens(draws, logits.dim(1)));
  const Tensor on_host = tokens.to(Device());
  return {on_host.values<int64_t>().begin(), on_host.values<int64_t>().end()};
}

TEST_P(GpuTest, ASeedDrawsTheTokensThatItDoesOnTheCpu) {
  constexpr int64_t kRows = 150;
  constexpr int64_t kVocabulary = 700;
  Tensor logits = model.random({kRows, kVocabulary}, -6, 6);
  // Many are equal, and some are banned.
  for (float& logit : logits.mutable_values<float>()) logit = logit < -5 ? -INFINITY : std::round(4 * logit) / 4;
  std::vector<TokenDraw> draws;
  std::vector<int64_t> expected;
  for (int64_t row = 0; row < kRows; ++row) {
    GenerationOptions options;
    options.seed = row;
    options.temperature = model.pick({0.0F, 0.05F, 0.8F, 3.0F});
    if (model.one_in(2)) options.top_k = model.pick<int64_t>({1, 7, 50, 5000});
    if (model.one_in(2)) options.top_p = model.pick({0.013F, 0.51F, 0.93F});
    if (model.one_in(3)) options.min_p = 0.2F;
    draws.push_back(Sampler(options).next_draw());
    expected.push_back(Sampler(options).choose(logits.values<float>().subspan(row * kVocabulary, kVocabulary)));
  }
  EXPECT_EQ(draw_on(gpu(), logits, draws), expected);
}

TEST_P(GpuTest, NoTokenIsDrawnFromLogitsThatAreNotFinite) {
  const Tensor logits = Tensor::of<float>({3, 2}, {NAN, 1, 0, INFINITY, -INFINITY, -INFINITY});
  EXPECT_THAT(draw_on(gpu(), logits, std::vector<TokenDraw>(3)), testing::Each(TokenDraw::kNoToken));
}

}  // namespace
}  // namespace ferrule
