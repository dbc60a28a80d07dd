#include <gmock/gmock.h>

#include "support/test_model.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<float> floats(const Value& value) {
  const std::span<const float> values = value.tensor().values<float>();
  return {values.begin(), values.end()};
}

// y0 = x0 + x1 and y1 = -x0, for matrices of any size.
Engine sum_and_negation() {
  TestModel model;
  Edge* const a = model.input(model.random({1, 1}), true);
  Edge* const b = model.input(model.random({1, 1}), true);
  model.output(model.node({.op_type = "Add", .name = "sum"}, {a, b}, 1)[0]);
  model.output(model.op("Neg", {a}));
  return model.compile();
}

Tensor row(std::initializer_list<float> values) { return Tensor::of<float>({1, std::ssize(values)}, values); }

TEST(ExecutionContext, ResultsOutliveLaterRunsOfAnyShape) {
  const Session session(sum_and_negation());
  std::vector<std::vector<Value>> results;
  for (int round = 0; round < 100; ++round) {
    Tensor x = Tensor::empty(DataType::kFloat32, {1, 1 + round % 50});
    std::ranges::fill(x.mutable_values<float>(), static_cast<float>(round));
    results.push_back(session.run({{"x0", x}, {"x1", row({1})}}));
  }
  for (int round = 0; round < 100; ++round) {
    EXPECT_EQ(floats(results[round][0]), std::vector<float>(1 + round % 50, static_cast<float>(round + 1)));
  }
}

TEST(ExecutionContext, OnlySelectedOutputsAreComputed) {
  const Session session(sum_and_negation());
  const NamedValues unaddable{{"x0", row({1, 2})}, {"x1", row({1, 2, 3})}};
  EXPECT_THAT(floats(session.run(unaddable, {"y1"})[0]), ElementsAre(-1, -2));
  EXPECT_THROW(session.run(unaddable), Error);
}

TEST(ExecutionContext, AShapeErrorSaysWhereTheSizesComeFrom) {
  const Session session(sum_and_negation());
  EXPECT_EQ(
      error_of([&] { session.run({{"x0", row({1, 2})}, {"x1", row({1, 2, 3})}}); }),
      "node 'sum' (Add): cannot broadcast [1,2] with [1,3]; the 2 comes from input 'x0', axis 1; the 3 comes from "
      "input 'x1', axis 1");
  EXPECT_THAT(floats(session.run({{"x0", row({1, 2})}, {"x1", row({1})}})[0]), ElementsAre(2, 3));
}

TEST(ExecutionContext, WrongCallsAreExplained) {
  TestModel model;
  model.output(model.op("Relu", {model.input({1, 2})}));
  ExecutionContext context(model.compile());
  const auto giving = [&](const char* name, const Value& value) {
    return error_of([&] { context.set_input(name, value); });
  };
  EXPECT_THAT(giving("z", row({1, 2})), HasSubstr("no input 'z'; its inputs are 'x0'"));
  EXPECT_THAT(giving("x0", row({1})), HasSubstr("axis 1 must be 2"));
  EXPECT_THAT(giving("x0", Tensor::of<float>({2}, {1, 2})), HasSubstr("wrong rank"));
  EXPECT_THAT(giving("x0", Tensor::of<double>({1, 2}, {1, 2})), HasSubstr("wrong type"));
  EXPECT_THAT(giving("x0", Tensor()), HasSubstr("wrong type"));
  EXPECT_THAT(giving("x0", Value::sequence({})), HasSubstr("the model declares"));
  EXPECT_THAT(error_of([&] { context.run(); }), HasSubstr("inputs are missing: 'x0'"));
  EXPECT_THAT(error_of([&] { context.output("y0"); }), HasSubstr("no run has succeeded"));
  EXPECT_THAT(error_of([&] { context.output("z"); }), HasSubstr("no output 'z'; its outputs are 'y0'"));
  context.set_input("x0", row({1, 2}));
  context.bind_output("y0", row({0}));
  EXPECT_THAT(error_of([&] { context.run(); }), HasSubstr("is float[1,2], but the tensor bound to it is float[1,1]"));
}

TEST(ExecutionContext, AnInputMayHaveStrides) {
  std::array values{1.0F, 2.0F, 3.0F, 4.0F};
  const Tensor transposed = Tensor::borrow(DataType::kFloat32, {2, 2}, values.data(), {1, 2});
  EXPECT_THAT(floats(Session(sum_and_negation()).run({{"x0", transposed}, {"x1", row({0})}})[0]),
              ElementsAre(1, 3, 2, 4));
}

TEST(ExecutionContext, AnOutputMayBeBoundToAnInput) {
  ExecutionContext context(sum_and_negation());
  const Tensor state = row({1, 2});
  context.set_input("x0", state);
  context.set_input("x1", row({10}));
  context.bind_output("y0", state);
  context.run();
  context.run();
  EXPECT_THAT(floats(state), ElementsAre(21, 22));
  EXPECT_THAT(floats(context.output("y1")), ElementsAre(-11, -12));
  EXPECT_THAT(error_of([&] { context.bind_output("y1", state); }), HasSubstr("same memory"));
}

TEST(ExecutionContext, ResultsShareMemoryWithNothing) {
  TestModel model;
  Edge* const x = model.input({3});
  Edge* const y = model.op("Neg", {x});
  for (Edge* edge : {x, model.weights({3}), y, y, model.op("Reshape", {y, model.ints({1, 3})})}) model.output(edge);
  const Session session(model.compile());
  const Tensor untouched = model.inputs()[0].second.tensor().clone();
  const std::vector<Value> expected = model.reference();
  for (int round = 0; round < 2; ++round) {
    std::vector<Value> results = session.run(model.inputs());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(is_close(results[i].tensor(), expected[i].tensor()));
      results[i].tensor().mutable_values<float>()[0] = 99;
    }
  }
  EXPECT_TRUE(is_close(model.inputs()[0].second.tensor(), untouched));
}

TEST(ExecutionContext, ShapesMayDependOnData) {
  TestModel model;
  Edge* const x = model.input(row({0}), true);
  Edge* const count = model.cast(model.op("ReduceMax", {x, model.ints({1})}, {{"keepdims", 0}}), DataType::kInt64);
  model.output(model.op("Neg", {model.op("Slice", {x, model.ints({0}), count, model.ints({1})})}));
  model.output(model.op("Relu", {model.cast(model.op("NonZero", {x}), DataType::kFloat32)}));
  const Session session(model.compile());
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(floats(session.run(row({1, 2, 0}))), ElementsAre(-1, -2));
    EXPECT_THAT(floats(session.run(row({1, 0, 1}))), ElementsAre(-1));
    EXPECT_THAT(floats(session.run({{"x0", row({0, 0, 3})}})[1]), ElementsAre(0, 2));
  }
}

TEST(ExecutionContext, ASizeBeyondMemoryIsAnError) {
  TestModel model;
  model.output(model.op("Relu", {model.op("ConstantOfShape", {model.input(Tensor::of<int64_t>({2}, {1, 1}))})}));
  const Session session(model.compile({.limits = {.tensor_bytes = SIZE_MAX}}));
  EXPECT_THAT(error_of([&] { session.run(Tensor::of<int64_t>({2}, {1 << 25, 1 << 25})); }),
              HasSubstr("cannot allocate"));
  EXPECT_THROW(session.run(Tensor::of<int64_t>({2}, {int64_t{1} << 40, int64_t{1} << 40})), Error);
  EXPECT_THAT(floats(session.run(Tensor::of<int64_t>({2}, {1, 2}))), ElementsAre(0, 0));
}

TEST(Engine, ShapesThatCanNeverFitMakeTheModelInvalid) {
  TestModel model;
  model.output(model.op("Add", {model.input({2}), model.weights({3})}));
  EXPECT_THAT([&] { model.compile(); },
              testing::Throws<Error>(testing::Property(&Error::code, ErrorCode::kInvalidModel)));
}

}  // namespace
}  // namespace ferrule
