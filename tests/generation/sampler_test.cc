#include "generation/sampler.h"

#include <cmath>

#include "support/test_model.h"

namespace ferrule {
namespace {

constexpr std::array kProbabilities{0.1, 0.5, 0.15, 0.25};

void expect_shares(GenerationOptions options, const std::array<double, 4>& weights) {
  constexpr int kDraws = 20000;
  options.seed = 1;
  Sampler sampler(options);
  std::array<double, 4> shares{};
  for (int i = 0; i < kDraws; ++i) {
    std::array<float, 4> logits{};
    std::ranges::transform(kProbabilities, logits.begin(),
                           [](double p) { return static_cast<float>(std::log(p) + 7); });
    shares.at(sampler.choose(logits)) += 1.0 / kDraws;
  }
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (size_t i = 0; i < shares.size(); ++i)
    EXPECT_NEAR(shares[i], weights[i] / total, weights[i] == 0 ? 0 : 0.015) << "token " << i;
}

TEST(Sampler, IsGreedyByDefault) { expect_shares({}, {0, 1, 0, 0}); }
TEST(Sampler, FollowsTheProbabilities) { expect_shares({.temperature = 1}, kProbabilities); }
TEST(Sampler, HalfTheTemperatureSquaresThem) { expect_shares({.temperature = 0.5F}, {0.01, 0.25, 0.0225, 0.0625}); }
TEST(Sampler, TopK) { expect_shares({.top_k = 3}, {0, 0.5, 0.15, 0.25}); }
TEST(Sampler, TopP) { expect_shares({.top_p = 0.7F}, {0, 0.5, 0, 0.25}); }
TEST(Sampler, TopPIsOfWhatTopKLeaves) { expect_shares({.top_k = 2, .top_p = 0.6F}, {0, 1, 0, 0}); }
TEST(Sampler, MinP) { expect_shares({.min_p = 0.25F}, {0, 0.5, 0.15, 0.25}); }

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  for (size_t place = 0; place < 40; ++place) {
    std::vector<float> logits(40, 1);
    logits[place] = std::nanf("");
    EXPECT_EQ(error_of([&] { Sampler(GenerationOptions()).choose(logits); }).substr(0, 22), "no token can be chosen");
  }
}

}  // namespace
}  // namespace ferrule
