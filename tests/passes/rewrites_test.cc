// Each rewrite on its pattern, where it must apply, and on near misses, where it must not.
#include <cmath>
#include <numbers>

#include "support/test_model.h"

namespace ferrule {
namespace {

using Counts = std::map<std::string, int>;

Edge* spelled_out_gelu(TestModel& model, Edge* x, double divisor, double half) {
  Edge* const gate = model.op("Add", {model.op("Erf", {model.op("Div", {x, model.number(divisor)})}), model.number(1)});
  return model.op("Mul", {model.op("Mul", {x, gate}), model.number(half)});
}

Edge* spelled_out_layer_norm(TestModel& model, Edge* x, int64_t axis) {
  const auto mean = [&](Edge* values) { return model.op("ReduceMean", {values, model.ints({axis})}); };
  Edge* const centered = model.op("Sub", {x, mean(x)});
  Edge* const variance = mean(model.op("Pow", {centered, model.number(2)}));
  return model.op("Div", {centered, model.op("Sqrt", {model.op("Add", {variance, model.number(1e-3)})})});
}

Edge* batch_normalized(TestModel& model, Edge* x, int64_t channels) {
  return model.op("BatchNormalization", {x, model.weights({channels}), model.weights({channels}),
                                         model.weights({channels}), model.constant(model.random({channels}, 0.5F, 2))});
}

Edge* small_conv(TestModel& model, Edge* x) { return model.op("Conv", {x, model.weights({4, 4, 2, 2})}); }

struct Case {
  const char* name;
  Edge* (*build)(TestModel& model, Edge* x);  // `x` is [2,4,5,5].
  Counts operators;
};

const Case kCases[] = {
    {"gelu", [](TestModel& m, Edge* x) { return spelled_out_gelu(m, x, std::numbers::sqrt2, 0.5); }, {{"Gelu", 1}}},
    {"gelu_with_another_divisor",
     [](TestModel& m, Edge* x) { return spelled_out_gelu(m, x, 1.4143, 0.5); },
     {{"Pointwise", 1}, {"Div", 1}, {"Erf", 1}, {"Add", 1}, {"Mul", 2}}},
    {"gelu_by_tanh",
     [](TestModel& m, Edge* x) {
       Edge* const cubic = m.op("Add", {x, m.op("Mul", {m.op("Pow", {x, m.number(3)}), m.number(0.044715)})});
       Edge* const curve = m.op("Tanh", {m.op("Mul", {m.number(std::sqrt(2 / std::numbers::pi)), cubic})});
       return m.op("Mul", {m.op("Mul", {x, m.number(0.5)}), m.op("Add", {m.number(1), curve})});
     },
     {{"Gelu", 1}}},
    {"swish",
     [](TestModel& m, Edge* x) { return m.op("Mul", {m.op("Sigmoid", {m.op("Mul", {x, m.number(1.702)})}), x}); },
     {{"Swish", 1}}},
    {"swish_whose_scalar_raises_the_rank",
     [](TestModel& m, Edge* x) {
       return m.op("Mul", {m.op("Sigmoid", {m.op("Mul", {x, m.weights({1, 1, 1, 1, 1})})}), x});
     },
     {{"Pointwise", 1}, {"Mul", 2}, {"Sigmoid", 1}}},
    {"mish",
     [](TestModel& m, Edge* x) { return m.op("Mul", {x, m.op("Tanh", {m.op("Softplus", {x})})}); },
     {{"Mish", 1}}},
    {"hard_swish",
     [](TestModel& m, Edge* x) {
       Edge* const ramp = m.op("Clip", {m.op("Add", {x, m.number(3)}), m.number(0), m.number(6)});
       return m.op("Div", {m.op("Mul", {x, ramp}), m.number(6)});
     },
     {{"HardSwish", 1}}},
    {"layer_norm_with_scale_and_bias",
     [](TestModel& m, Edge* x) {
       return m.op("Add", {m.op("Mul", {m.weights({5}), spelled_out_layer_norm(m, x, 3)}), m.weights({1, 5})});
     },
     {{"LayerNormalization", 1}}},
    {"layer_norm_with_a_scale_on_another_axis",
     [](TestModel& m, Edge* x) { return m.op("Mul", {m.weights({5, 1}), spelled_out_layer_norm(m, x, -1)}); },
     {{"LayerNormalization", 1}, {"Mul", 1}}},
    {"layer_norm_on_another_axis",
     [](TestModel& m, Edge* x) { return spelled_out_layer_norm(m, x, 2); },
     {{"ReduceMean", 2}, {"Sub", 1}, {"Pow", 1}, {"Pointwise", 1}, {"Add", 1}, {"Sqrt", 1}, {"Div", 1}}},
    {"rms_norm",
     [](TestModel& m, Edge* x) {
       Edge* const square = m.op("Add", {m.op("ReduceMean", {m.op("Mul", {x, x}), m.ints({-1})}), m.number(1e-3)});
       return m.op("Mul", {m.weights({5}), m.op("Mul", {x, m.op("Reciprocal", {m.op("Sqrt", {square})})})});
     },
     {{"RMSNormalization", 1}}},
    {"conv_batch_norm_relu",
     [](TestModel& m, Edge* x) { return m.op("Relu", {batch_normalized(m, small_conv(m, x), 4)}); },
     {{"GemmEpilogue", 1}, {"Conv", 1}, {"Relu", 1}}},
    {"conv_whose_result_is_wanted_before_the_relu",
     [](TestModel& m, Edge* x) {
       Edge* const normalized = batch_normalized(m, small_conv(m, x), 4);
       m.output(normalized);
       return m.op("Relu", {normalized});
     },
     {{"Conv", 1}, {"Relu", 1}}},
    {"conv_times_a_row_as_long_as_its_channels",
     [](TestModel& m, Edge* x) { return m.op("Mul", {small_conv(m, x), m.weights({4})}); },
     {{"GemmEpilogue", 1}, {"Conv", 1}, {"Mul", 1}}},
    {"zero_pad_then_conv",
     [](TestModel& m, Edge* x) { return small_conv(m, m.op("Pad", {x, m.ints({0, 0, 1, 2, 0, 0, 3, 0})})); },
     {{"Conv", 1}}},
    {"crop_then_conv",
     [](TestModel& m, Edge* x) { return small_conv(m, m.op("Pad", {x, m.ints({0, 0, -1, 2, 0, 0, 0, 0})})); },
     {{"Pad", 1}, {"Conv", 1}}},
    {"pad_with_ones_then_conv",
     [](TestModel& m, Edge* x) {
       return small_conv(m, m.op("Pad", {x, m.ints({0, 0, 1, 2, 0, 0, 0, 0}), m.number(1)}));
     },
     {{"Pad", 1}, {"Conv", 1}}},
    {"cast_through_bool",
     [](TestModel& m, Edge* x) {
       return m.cast(m.cast(m.cast(x, DataType::kFloat32), DataType::kBool), DataType::kFloat32);
     },
     {{"Cast", 2}}},
    {"twins",
     [](TestModel& m, Edge* x) {
       return m.op("Concat", {m.op("ReduceSum", {x, m.ints({1})}), m.op("ReduceSum", {x, m.ints({1})})}, {{"axis", 0}});
     },
     {{"ReduceSum", 1}, {"Concat", 1}}},
    {"twins_but_for_an_attribute",
     [](TestModel& m, Edge* x) {
       return m.op("Concat", {m.op("Softmax", {x}, {{"axis", 1}}), m.op("Softmax", {x}, {{"axis", 2}})}, {{"axis", 0}});
     },
     {{"Softmax", 2}, {"Concat", 1}}},
    {"static_shape_arithmetic",
     [](TestModel& m, Edge* x) {
       return m.op("Reshape", {x, m.op("Concat", {m.op("Gather", {m.op("Shape", {x}), m.ints({1})}), m.ints({-1})},
                                       {{"axis", 0}})});
     },
     {{"Reshape", 1}}},
};

class Rewrites : public testing::TestWithParam<Case> {};

TEST_P(Rewrites, LeaveTheseOperatorsAndTheSameResults) {
  TestModel model;
  model.output(GetParam().build(model, model.input(model.random({2, 4, 5, 5}, -4, 4))));
  EXPECT_EQ(model.operators(), GetParam().operators);
  EXPECT_TRUE(model.agrees_with_reference());
}

INSTANTIATE_TEST_SUITE_P(Each, Rewrites, testing::ValuesIn(kCases), [](const auto& test) { return test.param.name; });

TEST(Folding, ASizeThatFollowsFromSymbolsIsConstant) {
  TestModel model;
  Edge* const x = model.op("MatMul", {model.input(model.random({2, 3, 4}), true), model.weights({4, 12})});
  Edge* const leading = model.op("Shape", {x}, {{"end", 2}});
  Edge* const heads = model.op("Reshape", {x, model.op("Concat", {leading, model.ints({-1, 4})}, {{"axis", 0}})});
  model.output(model.op("Gather", {model.op("Shape", {heads}), model.ints({2})}));
  EXPECT_EQ(model.operators(), Counts());
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(Folding, RandomNodesAreNeitherFoldedNorMerged) {
  TestModel model;
  Edge* const like = model.weights({4});
  model.output(model.op("Sub", {model.op("RandomNormalLike", {like}), model.op("RandomNormalLike", {like})}));
  EXPECT_EQ(model.operators()["RandomNormalLike"], 2);
}

TEST(Folding, ALargeBroadcastIsNotKept) {
  TestModel model;
  model.output(model.op("Expand", {model.weights({4}), model.ints({1000, 1000, 4})}));
  EXPECT_EQ(model.operators(), (Counts{{"Expand", 1}}));
}

TEST(Folding, ALargeBroadcastIsKeptIfItIsWeights) {
  TestModel model;
  model.output(
      model.op("MatMul", {model.input({1, 600}), model.op("Expand", {model.weights({600}), model.ints({600, 600})})}));
  EXPECT_EQ(model.kernels(), (Counts{{"gemm", 1}}));
}

TEST(MergedMatMuls, ProjectionsOntoHeadsBecomeOne) {
  TestModel model;
  Edge* const x = model.input({2, 5, 70});
  const auto heads = [&](Edge* y) { model.output(model.op("Reshape", {y, model.ints({2, 5, 2, -1})})); };
  heads(model.op("Add", {model.weights({60}), model.op("MatMul", {x, model.weights({70, 60})})}));
  heads(model.op("MatMul", {x, model.op("Transpose", {model.weights({90, 70})})}));
  heads(model.op("Add", {model.op("MatMul", {x, model.weights({70, 6})}), model.weights({6})}));
  model.output(model.op("Relu", {model.op("MatMul", {x, model.weights({70, 6})})}));
  EXPECT_EQ(model.operators()["MatMul"], 2);
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(Levels, BasicLeavesOnlyStandardOperators) {
  TestModel model;
  model.output(spelled_out_gelu(model, batch_normalized(model, small_conv(model, model.input({1, 4, 3, 3})), 4),
                                std::numbers::sqrt2, 0.5));
  EXPECT_EQ(model.operators(Optimization::kBasic),
            (Counts{{"Conv", 1}, {"Div", 1}, {"Erf", 1}, {"Add", 1}, {"Mul", 2}}));
  EXPECT_EQ(model.operators(Optimization::kNone)["BatchNormalization"], 1);
}

}  // namespace
}  // namespace ferrule
