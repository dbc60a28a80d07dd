#include <thread>

#include "compiler/engine_internals.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

// A shape rule runs only when a plan is bound. Sign has no fast kernel, so a reference step is shared too.
class PlanCacheTest : public testing::Test {
 protected:
  Engine compile(size_t capacity) {
    Model model;
    const GraphBuilder build(model.graph);
    Edge* const x = model.graph.add_input("x", {.type = DataType::kFloat32, .shape = Dims{Dim()}});
    model.graph.add_output(build.op("Sign", {build.node({.op_type = "Copy", .domain = "mine"}, {x}, 1)[0]}));
    model.inputs = {spec_of(x->info, "x")};
    model.outputs = {{.name = "y"}};
    const CustomOperator copy{.domain = "mine",
                              .name = "Copy",
                              .shape_rule =
                                  [this](auto inputs, const auto&) {
                                    ++rule_calls_;
                                    return std::vector{inputs[0]};
                                  },
                              .kernel =
                                  [](std::span<const Tensor> inputs, std::span<Tensor> outputs, const auto&) {
                                    std::ranges::copy(inputs[0].values<float>(),
                                                      outputs[0].mutable_values<float>().begin());
                                  }};
    return EngineInternals::compile(std::move(model), {.operators = {copy}}, {.plan_cache_bytes = capacity});
  }

  static Tensor filled(int64_t size, float value) { return Tensor::of({size}, std::vector<float>(size, value)); }

  bool binds(const Session& session, int64_t size) {
    const int before = rule_calls_;
    session.run(filled(size, 1));
    return rule_calls_ > before;
  }

  size_t bytes_of_one_plan() {
    const Session session(compile(SIZE_MAX));
    session.run(filled(9, 1));
    return session.engine().memory_usage().plans;
  }

 private:
  std::atomic<int> rule_calls_ = 0;
};

TEST_F(PlanCacheTest, ContextsShareTheirPlans) {
  const Engine engine = compile(SIZE_MAX);
  EXPECT_EQ(engine.memory_usage().plans, 0);
  EXPECT_TRUE(binds(Session(engine), 5));
  EXPECT_FALSE(binds(Session(engine), 5));
  EXPECT_EQ(engine.memory_usage().plans, bytes_of_one_plan());
}

TEST_F(PlanCacheTest, TheLeastRecentlyUsedAreEvictedBeyondItsBytes) {
  const size_t one = bytes_of_one_plan();
  const Session session(compile(3 * one));
  for (const int64_t size : {2, 3, 4}) EXPECT_TRUE(binds(session, size));
  EXPECT_FALSE(binds(session, 2));
  EXPECT_TRUE(binds(session, 5));
  EXPECT_EQ(session.engine().memory_usage().plans, 3 * one);
  for (const int64_t size : {2, 4, 5}) EXPECT_FALSE(binds(session, size));
  EXPECT_TRUE(binds(session, 3));
}

TEST_F(PlanCacheTest, APlanThatIsTooLargeForItIsStillBoundOnlyOnce) {
  const Session session(compile(0));
  EXPECT_TRUE(binds(session, 5));
  EXPECT_FALSE(binds(session, 5));
}

TEST_F(PlanCacheTest, TrimmingFreesThemAll) {
  const Session session(compile(SIZE_MAX));
  for (const int64_t size : {2, 3}) EXPECT_TRUE(binds(session, size));
  session.engine().trim();
  EXPECT_EQ(session.engine().memory_usage().plans, 0);
  EXPECT_TRUE(binds(session, 3));
}

TEST_F(PlanCacheTest, ThreadsRunOnePlanAtOnceWhileOthersAreEvictedAndTrimmed) {
  const Session session(compile(2 * bytes_of_one_plan()));
  std::vector<std::jthread> threads;
  for (const float sign : {-1.0F, 0.0F, 1.0F, -1.0F}) {
    threads.emplace_back([&, sign] {
      for (int64_t round = 0; round < 600; ++round) {
        const int64_t size = 1000 + round / 4 % 3;
        EXPECT_TRUE(is_close(session.run(filled(size, 7 * sign)), filled(size, sign), 0));
        if (round % 100 == 0) session.engine().trim();
      }
    });
  }
}

}  // namespace
}  // namespace ferrule
