#include "plan/min_cut.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

using KernelCounts = std::map<std::string, int>;

Edge* convolved(TestModel& model, Edge* image, int64_t inputs, int64_t outputs) {
  return model.op("Conv", {image, model.constant(model.random({outputs, inputs, 3, 3}, -0.1F, 0.1F))});
}

TEST(MinCut, IsTheLeastOfAllCuts) {
  constexpr int kVertices = 9;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    TestModel random(seed);
    MinCut cut;
    for (int vertex = 2; vertex < kVertices; ++vertex) cut.add_vertex();
    std::vector<std::array<int64_t, 3>> edges(random.between(0, 30));
    for (auto& [from, to, weight] : edges) {
      from = random.between(0, kVertices - 1);
      to = random.between(0, kVertices - 1);
      weight = random.between(1, 9);
      cut.add_edge(static_cast<int>(from), static_cast<int>(to), static_cast<double>(weight));
    }
    const auto weight_of = [&](auto is_with_source) {
      int64_t total = 0;
      for (const auto& [from, to, weight] : edges) total += is_with_source(from) && !is_with_source(to) ? weight : 0;
      return total;
    };
    int64_t least = INT64_MAX;
    for (int sides = 1; sides < 1 << kVertices; sides += 4)
      least = std::min(least, weight_of([&](int64_t vertex) { return (sides >> vertex & 1) != 0; }));
    const std::vector<bool> found = cut.solve();
    EXPECT_EQ(weight_of([&](int64_t vertex) -> bool { return found[vertex]; }), least) << seed;
  }
}

TEST(Layouts, AnImageOfFewChannelsIsNeverCopied) {
  TestModel model;
  Edge* const pooled =
      model.op("MaxPool", {convolved(model, model.input({1, 3, 60, 200}), 3, 2)}, {{"kernel_shape", Shape{3, 3}}});
  model.output(convolved(model, pooled, 2, 3));
  EXPECT_EQ(model.kernels(), (KernelCounts{{"planar conv", 2}, {"planar pool", 1}}));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(Layouts, APoolTakesTheLayoutOfItsNeighbours) {
  const Attributes window{{"kernel_shape", Shape{1, 2}}};
  TestModel alone;
  alone.output(alone.op("MaxPool", {alone.input({1, 24, 40, 120})}, window));
  EXPECT_EQ(alone.kernels(), (KernelCounts{{"planar pool", 1}}));

  TestModel between;
  Edge* const pooled = between.op("MaxPool", {convolved(between, between.input({1, 13, 42, 122}), 13, 24)}, window);
  between.output(between.op("GlobalMaxPool", {convolved(between, pooled, 24, 20)}));
  EXPECT_EQ(between.kernels()["pool"], 1);
  EXPECT_EQ(between.kernels()["copy"], 1);  // That of the input.
}

TEST(Layouts, TheCopyIsMadeWhereTheImageIsSmallest) {
  TestModel model;
  Edge* const padded = model.op("Pad", {model.input({1, 20, 4, 4}), model.ints({0, 0, 9, 9, 0, 0, 9, 9})},
                                {{"mode", std::string("edge")}});
  model.output(model.op("GlobalMaxPool", {convolved(model, padded, 20, 24)}));
  const Session session(model.compile({.profiling = true}));
  session.run(model.inputs());
  for (const ProfileEvent& event : session.engine().take_profile().events) {
    if (event.kernel == "copy") {
      EXPECT_EQ(event.op_type, "Pad");
    }
  }
  EXPECT_TRUE(model.agrees_with_reference());
}

}  // namespace
}  // namespace ferrule
