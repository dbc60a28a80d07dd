#include <gmock/gmock.h>

#include "support/test_model.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> near_misses_of(const TestModel& model, Severity threshold = Severity::kVerbose) {
  std::vector<std::string> misses;
  const auto note = [&](Severity, std::string_view message) {
    if (message.find(" did not become ") != std::string_view::npos) misses.emplace_back(message);
  };
  model.compile({.logger = {threshold, note}});
  return misses;
}

void add_spelled_gelu(TestModel& model, double root_of_two) {
  Edge* const x = model.input({2, 8});
  Edge* const gate =
      model.op("Add", {model.op("Erf", {model.op("Div", {x, model.number(root_of_two)})}), model.number(1)});
  model.output(model.op("Mul", {model.op("Mul", {gate, x}), model.number(0.5)}));
}

TEST(NearMisses, SayWhichCheckFailed) {
  TestModel model;
  add_spelled_gelu(model, 1.5);
  EXPECT_THAT(near_misses_of(model),
              testing::Contains(HasSubstr("(Mul) did not become a Gelu: its constants are not")));
  EXPECT_THAT(near_misses_of(model, Severity::kInfo), ElementsAre());
}

TEST(NearMisses, AreSilentAboutWhatWasRewrittenInTheEnd) {
  TestModel model;
  add_spelled_gelu(model, 1.4142135);
  EXPECT_EQ(model.operators()["Gelu"], 1);
  EXPECT_THAT(near_misses_of(model), ElementsAre());
}

TEST(NearMisses, ExplainAttentionThatStaysInParts) {
  TestModel model;
  Edge* const weights = model.op("Softmax", {model.op("MatMul", {model.input({2, 5, 8}), model.input({2, 8, 5})})});
  model.output(model.op("MatMul", {weights, model.input({2, 5, 8})}));
  model.output(weights);
  EXPECT_THAT(near_misses_of(model), ElementsAre(HasSubstr("fused attention: the result of its softmax is an output")));
}

}  // namespace
}  // namespace ferrule
