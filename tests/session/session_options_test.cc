// Each option, by an effect that can be seen.
#include <future>
#include <latch>
#include <set>
#include <thread>

#include "compiler/engine_internals.h"
#include "core/task_queue.h"
#include "ferrule/session_builder.h"
#include "support/outcomes.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

using testing::ElementsAre;

CustomOperator copying(std::string name, std::function<void()> effect) {
  return {.domain = "mine",
          .name = std::move(name),
          .shape_rule = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
          .kernel =
              [effect = std::move(effect)](std::span<const Tensor> inputs, std::span<Tensor> outputs, const auto&) {
                effect();
                std::ranges::copy(inputs[0].values<float>(), outputs[0].mutable_values<float>().begin());
              }};
}

Edge* custom(TestModel& model, const std::string& name, Edge* x) {
  return model.node({.op_type = name, .domain = "mine"}, {x}, 1)[0];
}

void add_chain(TestModel& model) {
  Edge* x = model.input(model.random({64, 256}), /*is_dynamic=*/true);
  for (int i = 0; i < 3; ++i) x = model.op("MatMul", {x, model.weights({256, 256})});
  model.output(x);
}

size_t packed_bytes(const Engine& engine) {
  size_t total = 0;
  for (const auto& [key, bytes] : EngineInternals::model_of(engine)->weights->table().entries) total += bytes.size();
  return total;
}

std::set<std::string> kernels_of(const TestModel& model, Options options) {
  options.profiling = true;
  const Session session(model.compile(options));
  const Tensor result = session.run(model.inputs())[0].tensor();
  EXPECT_TRUE(is_close(result, model.reference()[0].tensor()));
  std::set<std::string> kernels;
  for (const ProfileEvent& event : session.engine().take_profile().events) kernels.insert(event.kernel);
  return kernels;
}

TEST(MemoryPool, KeepsOneArenaUntilItIsTrimmed) {
  TestModel model;
  add_chain(model);
  const Engine engine = model.compile();
  for (int i = 0; i < 3; ++i) Session(engine).run(model.inputs());
  const MemoryUsage usage = engine.memory_usage();
  EXPECT_EQ(usage.reserved, 2 * 64 * 256 * sizeof(float));
  EXPECT_EQ(usage.allocations, 1);
  EXPECT_EQ(usage.in_use, 0);
  EXPECT_EQ(engine.trim(), usage.reserved);
  EXPECT_EQ(engine.memory_usage().reserved, 0);
  EXPECT_EQ(engine.memory_usage().peak, usage.reserved);
}

TEST(MemoryPool, TurnedOffItKeepsNothing) {
  TestModel model;
  add_chain(model);
  const Session session(model.compile({.memory_pool = false}));
  for (int i = 0; i < 3; ++i) session.run(model.inputs());
  EXPECT_EQ(session.engine().memory_usage().reserved, 0);
  EXPECT_EQ(session.engine().memory_usage().allocations, 3);
}

TEST(MemoryPool, ARunBeyondTheLimitFailsAndASmallerOneStillWorks) {
  TestModel model;
  add_chain(model);
  const Session session(model.compile({.memory_limit = 100'000}));
  EXPECT_TRUE(fails_with(ErrorCode::kOutOfMemory,
                         "needs 131072 bytes for its activations, but the memory limit is 100000",
                         [&] { session.run(model.inputs()); }));
  for (const int64_t rows : {8, 40, 48}) EXPECT_EQ(session.run(model.random({rows, 256})).dim(0), rows);
  EXPECT_LE(session.engine().memory_usage().peak, 100'000);
}

TEST(MemoryPool, SmallRunsAtOnceFitAfterALargeOneUntilTheirSumIsTooLarge) {
  constexpr int kRuns = 8;
  constexpr int64_t kRows = 32;
  TestModel model;
  Edge* const x =
      model.op("MatMul", {model.input(model.random({1, 256}), /*is_dynamic=*/true), model.weights({256, 256})});
  model.output(model.op("Neg", {custom(model, "Wait", x)}));
  std::function<void()> wait = [] {};
  const std::vector<CustomOperator> operators{copying("Wait", [&] { wait(); })};
  const Session unlimited(model.compile({.operators = operators}));
  const Tensor small = model.random({kRows, 256});
  const Tensor expected = unlimited.run(small);
  const size_t limit = kRuns * unlimited.engine().memory_usage().peak;
  const Session session(model.compile({.memory_limit = limit, .operators = operators}));
  session.run(model.random({kRuns * kRows, 256}));
  ASSERT_EQ(session.engine().memory_usage().reserved, limit);

  std::latch inside(kRuns);
  std::latch may_leave(1);
  wait = [&] {
    inside.count_down();
    may_leave.wait();
  };
  const auto run = [&] {
    try {
      return session.run(small);
    } catch (const Error&) {
      inside.count_down();
      throw;
    }
  };
  std::array<std::future<Tensor>, kRuns> results;
  for (auto& result : results) result = std::async(std::launch::async, run);
  inside.wait();
  EXPECT_TRUE(fails_with(ErrorCode::kOutOfMemory, "are in use", [&] { session.run(small); }));
  may_leave.count_down();
  for (auto& result : results) EXPECT_TRUE(is_close(result.get(), expected, 0));
  EXPECT_EQ(session.engine().memory_usage().peak, limit);
}

TEST(AsynchronousRuns, ABurstSharesAFewThreads) {
  TestModel model;
  model.output(custom(model, "Note", model.input({4})));
  std::mutex mutex;
  std::set<std::thread::id> threads;
  std::latch all_submitted(1);
  const auto note = [&] {
    all_submitted.wait();
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
  };
  const Session session(model.compile({.operators = {copying("Note", note)}}));
  std::vector<std::future<std::vector<Value>>> results(3 * static_cast<size_t>(most_async_runs()));
  for (auto& result : results) result = session.run_async(model.inputs());
  all_submitted.count_down();
  for (auto& result : results) EXPECT_TRUE(is_close(result.get()[0].tensor(), model.inputs()[0].second.tensor(), 0));
  EXPECT_LE(threads.size(), most_async_runs());
}

TEST(AsynchronousRuns, DependOnNothingOfAScopeThatHasDroppedTheirFuture) {
  TestModel model;
  model.output(model.op("Identity", {custom(model, "Wait", model.input({1}))}));
  std::latch is_overwritten(1);
  const Session session(model.compile({.operators = {copying("Wait", [&] { is_overwritten.wait(); })}}));
  const std::string name = model.inputs()[0].first;
  float memory = 3;
  const NamedValues inputs{{name, Tensor::borrow(DataType::kFloat32, {1}, &memory)}};
  std::vector<std::future<std::vector<Value>>> results(2 * static_cast<size_t>(most_async_runs()));
  for (auto& result : results) result = session.run_async(inputs);
  memory = 4;
  is_overwritten.count_down();
  for (auto& result : results) EXPECT_EQ(result.get()[0].tensor().values<float>()[0], 3);

  std::atomic<bool> was_asked = false;
  std::ignore = session.run_async(inputs, {}, {.should_stop = [&] { return was_asked = true; }});
  EXPECT_TRUE(was_asked);
}

TEST(AsynchronousRuns, ADroppedFutureWaitsForACustomOperator) {
  TestModel model;
  model.output(custom(model, "Note", model.input({1})));
  std::atomic<int> calls = 0;
  const Session session(model.compile({.operators = {copying("Note", [&] { ++calls; })}}));
  for (int run = 1; run <= 20; ++run) {
    std::ignore = session.run_async(model.inputs());
    ASSERT_EQ(calls, run);
  }
}

TEST(ParallelExecution, IndependentNodesRunAtTheSameTime) {
  TestModel model;
  Edge* const x = model.input({4});
  model.output(model.op("Add", {custom(model, "Meet", x), custom(model, "Meet", x)}));
  std::atomic<int> inside = 0;
  std::atomic<int> met = 0;
  const auto meet = [&] {
    ++inside;
    for (int wait = 0; wait < 20000 && inside < 2; ++wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    met += inside == 2 ? 1 : 0;
  };
  Session(model.compile({.threads = 1, .parallel = true, .inter_threads = 2, .operators = {copying("Meet", meet)}}))
      .run(model.inputs());
  EXPECT_EQ(met, 2);
}

TEST(ParallelExecution, BranchesThatShareBuffersGiveTheSameBits) {
  for (int seed = 0; seed < 40; ++seed) {
    TestModel model(seed);
    std::vector<Edge*> values{model.input({1, 8, 12, 12})};
    const auto any = [&] {
      return values[model.between(std::max<int64_t>(std::ssize(values) - 6, 0), std::ssize(values) - 1)];
    };
    const auto conv = [&](Edge* x, int64_t inputs, int64_t outputs) {
      return model.op("Conv", {x, model.constant(model.random({outputs, inputs, 3, 3}, -0.2F, 0.2F))},
                      {{"pads", Shape{1, 1, 1, 1}}});
    };
    for (int i = 0; i < 24; ++i) {
      switch (model.between(0, 3)) {
        case 0: values.push_back(conv(any(), 8, 8)); break;
        case 1: values.push_back(model.op("Concat", {conv(any(), 8, 3), conv(any(), 8, 5)}, {{"axis", 1}})); break;
        case 2: values.push_back(model.op(model.pick({"Tanh", "Softmax", "Softsign"}), {any()})); break;
        default: values.push_back(model.op("Add", {any(), any()}));
      }
    }
    model.output(model.op("Max", {values.end() - 5, values.end()}));
    const std::vector<float> expected = elements_of<float>(Session(model.compile()).run(model.inputs())[0].tensor());
    const Session session(
        model.compile({.threads = model.pick({1, 2}), .parallel = true, .inter_threads = model.pick({2, 3, 7})}));
    for (int run = 0; run < 5; ++run)
      ASSERT_EQ(elements_of<float>(session.run(model.inputs())[0].tensor()), expected) << "with seed " << seed;
  }
}

TEST(MixedPrecision, HalvesWeightsAndTablesOnEveryInstructionSet) {
  TestModel model;
  Edge* x = model.op("Gather", {model.weights({500, 72}), model.input(Tensor::of<int64_t>({1, 3}, {499, 0, 7}))});
  x = model.op("MatMul", {x, model.weights({72, 128})});
  x = model.op("Gemm", {model.op("Flatten", {x}), model.weights({64, 384})}, {{"transB", 1}});
  model.output(model.op("Conv", {model.op("Reshape", {x, model.ints({1, 16, 2, 2})}), model.weights({64, 16, 3, 3})},
                        {{"pads", Shape{1, 1, 1, 1}}}));
  const size_t weights = 500 * 72 + 72 * 128 + 64 * 384 + 64 * 16 * 9;
  for (const Isa isa : supported_isas()) {
    const Engine engine = model.compile({.precision = Precision::kMixed}, isa);
    EXPECT_EQ(packed_bytes(engine), 2 * weights);
    const Tensor result = Session(engine).run(model.inputs())[0].tensor();
    EXPECT_TRUE(is_close(result, model.reference()[0].tensor(), 2e-3));
    EXPECT_FALSE(is_close(result, model.reference()[0].tensor(), 1e-5));
  }
}

TEST(MixedPrecision, LargeActivationsTakeLessMemory) {
  TestModel model;
  const auto conv = [&](Edge* x, int64_t inputs, int64_t outputs) {
    return model.op("Conv", {x, model.constant(model.random({outputs, inputs, 1, 1}, -0.3F, 0.3F))});
  };
  Edge* const skip = conv(model.input({16, 2, 64, 64}), 2, 32);
  Edge* x = model.op("Add", {conv(conv(skip, 32, 32), 32, 32), skip});
  x = model.op("Concat",
               {model.op("Softsign", {model.op("Slice", {x, model.ints({0}), model.ints({1}), model.ints({1})})}),
                conv(x, 32, 8)},
               {{"axis", 1}});
  model.output(model.op("MaxPool", {x}, {{"kernel_shape", Shape{2, 2}}}));
  const Session full(model.compile());
  const Session mixed(model.compile({.precision = Precision::kMixed}));
  EXPECT_TRUE(is_close(mixed.run(model.inputs())[0].tensor(), full.run(model.inputs())[0].tensor(), 3e-3));
  EXPECT_LT(mixed.engine().memory_usage().peak, 0.75 * full.engine().memory_usage().peak);
}

TEST(MixedPrecision, RowsAndHeadsAreTakenAPieceAtATime) {
  TestModel model;
  Edge* const x = model.op("MatMul", {model.input({3, 2100, 4}), model.weights({4, 128})});
  Edge* const normal =
      model.op("LayerNormalization", {model.op("Add", {x, model.weights({2100, 128})}), model.weights({128})});
  Edge* const weights = model.op("Softmax", {model.op("MatMul", {normal, model.input({3, 128, 5})})});
  model.output(model.op("Mul", {model.op("MatMul", {weights, model.input({1, 5, 128})}), x}));
  model.output(model.op("Transpose", {x}));
  const std::vector<Value> expected = Session(model.compile()).run(model.inputs());
  for (const bool parallel : {false, true}) {
    const std::vector<Value> actual =
        Session(model.compile({.parallel = parallel, .precision = Precision::kMixed})).run(model.inputs());
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(is_close(actual[i].tensor(), expected[i].tensor(), 5e-3));
    EXPECT_FALSE(is_close(actual[1].tensor(), expected[1].tensor(), 1e-5));
  }
}

TEST(WorkspaceLimit, AlgorithmsThatNeedMoreArePassedOver) {
  TestModel model;
  Edge* const x = model.op("Conv", {model.input({1, 32, 24, 24}), model.weights({32, 32, 3, 3})});
  Edge* const weights = model.op("Softmax", {model.op("MatMul", {model.input({22, 22}), model.input({22, 22})})});
  model.output(model.op("MatMul", {weights, x}));
  EXPECT_THAT(kernels_of(model, {.threads = 2, .workspace_limit = 8 << 20}),
              testing::IsSupersetOf({"winograd", "attention"}));
  const std::set<std::string> frugal = kernels_of(model, {.workspace_limit = 1000});
  EXPECT_THAT(frugal, testing::IsSupersetOf({"conv", "softmax"}));
  EXPECT_FALSE(frugal.contains("winograd") || frugal.contains("attention"));
}

TEST(WorkspaceLimit, NeverMakesARunTakeMoreMemory) {
  TestModel attention;
  Edge* const scores = attention.op("MatMul", {attention.input({4, 512, 16}), attention.input({4, 16, 512})});
  attention.output(attention.op("MatMul", {attention.op("Softmax", {scores}), attention.input({4, 512, 16})}));
  TestModel separable;
  Edge* x = separable.op("Conv", {separable.input({1, 16, 112, 112}), separable.weights({96, 16, 1, 1})});
  x = separable.op("Conv", {x, separable.weights({96, 1, 3, 3})}, {{"group", 96}});
  separable.output(separable.op("Conv", {x, separable.weights({16, 96, 1, 1})}));
  for (const TestModel* model : {&attention, &separable}) {
    const auto peak_under = [&](std::optional<size_t> limit) {
      const Session session(model->compile({.threads = 2, .workspace_limit = limit}));
      session.run(model->inputs());
      return session.engine().memory_usage().peak;
    };
    EXPECT_LE(peak_under(1000), peak_under(std::nullopt));
  }
}

TEST(Profiling, GivesEachStepOfEachRunOnce) {
  TestModel model;
  const GraphBuilder layer(model.graph(), "layer");
  model.output(model.op("Relu", {layer.op("MatMul", {model.input({2, 3}), model.weights({3, 4})})}));
  EXPECT_TRUE(is_refused("profiling was not turned on", [&] { model.compile().take_profile(); }));
  const Session session(model.compile({.profiling = true}));
  session.run(model.inputs());
  session.run(model.inputs());
  const Profile profile = session.engine().take_profile();
  ASSERT_EQ(profile.events.size(), 2);
  EXPECT_EQ(profile.events[1].run, 1);
  EXPECT_EQ(profile.events[1].flops, 48);
  EXPECT_GE(profile.events[1].start, profile.events[0].start + profile.events[0].duration);
  EXPECT_THAT(profile.by_node(),
              ElementsAre(testing::FieldsAre("layer", "MatMul+Relu", 2,
                                             profile.events[0].duration + profile.events[1].duration)));
  EXPECT_TRUE(session.engine().take_profile().events.empty());
}

TEST(Cancelling, ARunStopsAtItsNextStepAndTheSessionStillWorks) {
  TestModel model;
  model.output(custom(model, "Count", custom(model, "Stop", model.input({4}))));
  std::stop_source stop;
  int count = 0;
  const Session session(model.compile(
      {.operators = {copying("Stop", [&] { stop.request_stop(); }), copying("Count", [&] { ++count; })}}));
  EXPECT_TRUE(fails_with(ErrorCode::kCancelled, "was cancelled",
                         [&] { session.run_async(model.inputs(), {}, {stop.get_token()}).get(); }));
  EXPECT_TRUE(
      fails_with(ErrorCode::kCancelled, "deadline", [&] { session.run(model.inputs(), {}, RunOptions::within(0)); }));
  EXPECT_EQ(count, 0);
  EXPECT_EQ(session.engine().memory_usage().in_use, 0);
  EXPECT_TRUE(is_close(session.run_async(model.inputs(), {}, RunOptions::within(1e30)).get()[0].tensor(),
                       model.inputs()[0].second.tensor()));
  EXPECT_EQ(count, 1);
}

TEST(CustomOperators, OneThatReplacesABuiltInIsNeitherFusedNorFolded) {
  TestModel model;
  Edge* const product = model.op(
      "MatMul", {model.input(Tensor::of<float>({1, 1}, {2})), model.constant(Tensor::of<float>({1, 2}, {-1, 3}))});
  model.output(model.op("LeakyRelu", {product}, {{"alpha", 0.5F}}));
  const CustomOperator shifted{
      .name = "LeakyRelu",
      .shape_rule = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
      .kernel =
          [](std::span<const Tensor> inputs, std::span<Tensor> outputs, const AttributeMap& attributes) {
            std::ranges::transform(inputs[0].values<float>(), outputs[0].mutable_values<float>().begin(),
                                   [&](float x) { return x + std::get<double>(attributes.at("alpha")); });
          }};
  EXPECT_THAT(elements_of<float>(Session(model.compile({.operators = {shifted}})).run(model.inputs())[0].tensor()),
              ElementsAre(-1.5, 6.5));
}

TEST(CustomOperators, WhatTheyThrowNamesTheNode) {
  TestModel model;
  model.output(custom(model, "Fail", model.input({4})));
  const Session session(model.compile({.operators = {copying("Fail", [] { throw std::logic_error("no luck"); })}}));
  EXPECT_TRUE(is_refused("(Fail): its kernel failed: no luck", [&] { session.run(model.inputs()); }));
  EXPECT_TRUE(
      is_refused("needs a name, a shape rule and a kernel", [&] { model.compile({.operators = {{.name = "Fail"}}}); }));
}

}  // namespace
}  // namespace ferrule
