#include "ferrule/session_builder.h"
#include "support/outcomes.h"
#include "support/seeded_test.h"
#include "support/test_device.h"

namespace ferrule {
namespace {

using testing::ElementsAre;

Options on_device(Placement placement = {.least_bytes = 0}) {
  return {.providers = {std::string(test_device().name())}, .placement = std::move(placement)};
}

std::vector<std::string> places(const Engine& engine) {
  std::vector<std::string> result;
  for (const NodePlacement& node : engine.placement())
    result.push_back(node.op_type + " " + std::string(node.device.name()));
  return result;
}

testing::AssertionResult is_right(const TestModel& model, const Engine& engine) {
  const std::vector<Value> expected = model.reference();
  const Session session(engine);
  for (int run = 0; run < 2; ++run) {
    const std::vector<Value> actual = session.run(model.inputs());
    for (size_t i = 0; i < actual.size(); ++i) {
      if (testing::AssertionResult close = is_close(actual[i].tensor(), expected[i].tensor()); !close) return close;
    }
  }
  return testing::AssertionSuccess();
}

void add_layers(TestModel& model) {
  const GraphBuilder first(model.graph(), "first");
  const GraphBuilder second(model.graph(), "second");
  Edge* const hidden = model.op("Relu", {first.op("MatMul", {model.input({4, 8}), model.weights({8, 8})})});
  model.output(second.op("MatMul", {model.op("Tanh", {hidden}), model.weights({8, 3})}));
}

TEST(Placement, WhatTheDeviceLacksRunsOnTheCpuAndCopiesAreInserted) {
  TestModel model;
  add_layers(model);
  const Engine engine = model.compile(on_device());
  EXPECT_THAT(places(engine), ElementsAre("MatMul test", "Relu test", "Tanh cpu", "MatMul test"));
  EXPECT_THAT(engine.devices(), ElementsAre(test_device(), Device()));
  const int uploads = test_uploads;
  const int downloads = test_downloads;
  EXPECT_TRUE(is_right(model, engine));
  // In each of two runs: the input and Tanh's result go there, and two results come back. Weights are there already.
  EXPECT_EQ(test_uploads - uploads, 4);
  EXPECT_EQ(test_downloads - downloads, 4);
  EXPECT_EQ(engine.memory_usage().in_use, 0);
}

TEST(Placement, SmallNodesStayOnTheCpuUnlessTheirInputIsOnTheDevice) {
  TestModel model;
  Edge* const small = model.op("Relu", {model.input({2, 1})});
  Edge* const large = model.op("MatMul", {small, model.weights({1, 5000})});
  model.output(model.op("Relu", {model.op("MatMul", {large, model.weights({5000, 1})})}));
  const Engine engine = model.compile(on_device({}));
  EXPECT_THAT(places(engine), ElementsAre("Relu cpu", "MatMul test", "MatMul test", "Relu test"));
  EXPECT_TRUE(is_right(model, engine));
}

TEST(Placement, ByHandANameWinsOverATypeAndBothOverTheMode) {
  TestModel model;
  add_layers(model);
  EXPECT_THAT(places(model.compile(on_device({.mode = Placement::Mode::kCpuOnly}))),
              testing::Each(testing::EndsWith("cpu")));
  const Engine engine = model.compile(on_device(
      {.mode = Placement::Mode::kCpuOnly, .by_operator = {{"MatMul", "test"}}, .by_node = {{"second", "cpu"}}}));
  EXPECT_THAT(places(engine), ElementsAre("MatMul test", "Relu cpu", "Tanh cpu", "MatMul cpu"));
  EXPECT_TRUE(is_right(model, engine));
}

TEST(Placement, WishesThatCannotBeMetAreErrors) {
  TestModel model;
  add_layers(model);
  EXPECT_TRUE(is_refused("a node 'third', but", [&] { model.compile(on_device({.by_node = {{"third", "test"}}})); }));
  EXPECT_TRUE(is_refused("not among the providers",
                         [&] { model.compile({.placement = {.by_operator = {{"Relu", "test"}}}}); }));
  EXPECT_TRUE(fails_with(ErrorCode::kUnsupported, "(Tanh) is placed on 'test'",
                         [&] { model.compile(on_device({.by_operator = {{"Tanh", "test"}}})); }));
}

TEST(Providers, AnAbsentOneIsAnErrorUnlessAFallbackIsListed) {
  TestModel model;
  add_layers(model);
  EXPECT_TRUE(
      fails_with(ErrorCode::kUnsupported, "no device 'abacus'", [&] { model.compile({.providers = {"abacus"}}); }));
  std::string warning;
  const Logger logger{.sink = [&](Severity, std::string_view message) { warning = message; }};
  EXPECT_THAT(model.compile({.logger = logger, .providers = {"abacus", "cpu"}}).devices(), ElementsAre(Device()));
  EXPECT_EQ(warning, "there is no device 'abacus'; falling back on 'cpu'");
  EXPECT_THAT(model.compile({.providers = {"cpu", std::string(test_device().name())}}).devices(),
              ElementsAre(Device()));
}

TEST(Providers, EachNodeGoesToTheFirstThatHasIt) {
  TestModel model;
  add_layers(model);
  const Engine engine =
      model.compile({.providers = {std::string(other_test_device().name()), std::string(test_device().name())},
                     .placement = {.least_bytes = 0}});
  EXPECT_THAT(places(engine), ElementsAre("MatMul test", "Relu other", "Tanh cpu", "MatMul test"));
  EXPECT_TRUE(is_right(model, engine));
}

TEST(Placement, RandomGraphsAcrossTwoDevicesAndTheCpu) {
  for (int seed = 0; seed < 60; ++seed) {
    TestModel model(seed);
    std::vector<Edge*> values{model.input(model.random({4, 4}), /*is_dynamic=*/true), model.weights({4, 4})};
    const auto any = [&] { return values[model.between(0, std::ssize(values) - 1)]; };
    for (int i = 0; i < 10; ++i) {
      Edge* const x = any();
      const auto vector_product = [&] {
        return model.op("MatMul", {model.op("ReduceMean", {x, model.ints({0})}, {{"keepdims", 0}}), x});
      };
      const auto halves = [&] {
        return model.op("Slice", {model.op("Concat", {x, any()}, {{"axis", 1}}), model.ints({2}), model.ints({6}),
                                  model.ints({1})});
      };
      const auto through_data = [&] {
        return model.op(
            "Reshape",
            {model.op("Compress", {x, model.input(Tensor::of<bool>({4}, {true, true, true, true}))}, {{"axis", 0}}),
             model.op("Shape", {x})});
      };
      switch (model.between(0, 6)) {
        case 0: values.push_back(model.op(model.pick({"Relu", "Tanh", "Softmax", "Transpose"}), {x})); break;
        case 1: values.push_back(model.op("Add", {x, vector_product()})); break;
        case 2: values.push_back(halves()); break;
        case 3: values.push_back(through_data()); break;
        default: values.push_back(model.op(model.pick({"Add", "Mul", "Sub", "MatMul"}), {x, any()}));
      }
    }
    for (Edge* output : {values.back(), any(), any()}) model.output(output);
    Options options = on_device();
    if (model.one_in(2)) options.providers.emplace(options.providers.begin(), other_test_device().name());
    options.memory_pool = model.one_in(2);
    options.parallel = model.one_in(2);
    ASSERT_TRUE(is_right(model, model.compile(options))) << "with seed " << seed;
  }
}

TEST(DeviceTensors, AreReadAndWrittenInPlaceAndRefusedToTheHost) {
  TestModel model;
  model.output(model.op("Relu", {model.input({2, 3})}));
  const Tensor input = model.inputs()[0].second.tensor().to(test_device());
  EXPECT_TRUE(is_refused("on the device 'test'", [&] { input.values<float>(); }));
  EXPECT_THAT(to_string(input), testing::StartsWith("float[2,3] on test"));
  const Tensor output = Tensor::empty(DataType::kFloat32, {2, 3}, test_device());
  const int copies = test_uploads + test_downloads;
  Session(model.compile(on_device())).run_into({{"x0", input}}, {{"y0", output}});
  EXPECT_EQ(test_uploads + test_downloads, copies);
  EXPECT_TRUE(is_close(output.to(Device()), model.reference()[0].tensor()));
  EXPECT_TRUE(is_close(Session(model.compile()).run(input.clone()), model.reference()[0].tensor()));
}

}  // namespace
}  // namespace ferrule
