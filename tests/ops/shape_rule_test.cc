// What shape rules make of sizes that are not known until a model runs.
#include <gtest/gtest.h>

#include "core/format.h"
#include "graph/builder.h"
#include "ops/inference.h"
#include "support/outcomes.h"

namespace ferrule {
namespace {

// Builds on one float input of shape [N,4,L].
class ShapeRules : public testing::Test {
 protected:
  Edge* weights(const Shape& shape) const { return build.constant(Tensor::zeros(DataType::kFloat32, shape)); }
  Edge* index(int64_t value) const { return build.constant(Tensor::scalar(value)); }
  Edge* size(int64_t axis) const { return build.op("Gather", {build.op("Shape", {x}), index(axis)}); }

  // As in "[N,4,?]", where "?" is a size that has no known relation to the input's.
  std::string shape_of(Edge* edge) {
    graph.add_output(edge);
    infer_shapes(graph);
    const std::optional<Dims>& shape = graph.outputs().back()->info.shape;
    if (!shape) return "any";
    return "[" +
           join(*shape, ",",
                [&](const Dim& dim) {
                  for (const auto& [name, symbol] : {std::pair("N", x->info.dim(0)), std::pair("L", x->info.dim(2))}) {
                    const Dim factor = dim / symbol;
                    if (factor.is_constant() && factor != 0) return (factor == 1 ? "" : to_string(factor)) + name;
                  }
                  return to_string(dim);
                }) +
           "]";
  }

  Graph graph;
  GraphBuilder build{graph};
  Edge* x = graph.add_input("x", {.type = DataType::kFloat32, .shape = Dims{Dim(), 4, Dim()}});
};

TEST_F(ShapeRules, KeepSymbolsThroughChangesOfLayout) {
  EXPECT_EQ(shape_of(build.op("Transpose", {x})), "[L,4,N]");
  EXPECT_EQ(shape_of(build.op("Flatten", {x})), "[N,4L]");
  EXPECT_EQ(shape_of(build.op("Unsqueeze", {x, build.ints({-1, 0})})), "[1,N,4,L,1]");
  EXPECT_EQ(shape_of(build.op("Concat", {x, x}, {{"axis", 2}})), "[N,4,2L]");
  EXPECT_EQ(shape_of(build.op("Tile", {x, build.ints({3, 2, 1})})), "[3N,8,L]");
  EXPECT_EQ(shape_of(build.op("Pad", {x, build.ints({0, 1, 0, 0, 2, 1})})), "[N,7,?]");
  EXPECT_EQ(shape_of(build.op("Gather", {x, build.ints({0, 1})}, {{"axis", 1}})), "[N,2,L]");
  EXPECT_EQ(shape_of(build.node({.op_type = "Split", .attributes = {{"axis", 1}}}, {x}, 2)[1]), "[N,2,L]");
}

TEST_F(ShapeRules, ClaimNothingThatMayNotHold) {
  EXPECT_EQ(shape_of(build.op("Squeeze", {x})), "any");
  EXPECT_EQ(shape_of(build.op("Slice", {x, build.ints({0, 1, 0}), build.ints({INT64_MAX, 9, 512})})), "[N,3,?]");
  EXPECT_EQ(shape_of(build.op("Range", {index(0), build.op("Mul", {size(2), index(-1)}), index(1)})), "[?]");
  EXPECT_EQ(shape_of(build.op("NonZero", {x})), "[3,?]");
}

TEST_F(ShapeRules, KeepSymbolsThroughLayers) {
  EXPECT_EQ(shape_of(build.op("Conv", {x, weights({6, 2, 3})}, {{"group", 2}})), "[N,6,?]");
  EXPECT_EQ(shape_of(build.op("MatMul", {weights({5, 4}), x})), "[N,5,L]");
  EXPECT_EQ(shape_of(build.op("ReduceMean", {x, build.ints({1})}, {{"keepdims", 0}})), "[N,L]");
  EXPECT_EQ(shape_of(build.op("Resize", {x, nullptr, build.constant(Tensor::of({3}, {1.F, .5F, 2.F}))})), "[N,2,2L]");
  EXPECT_EQ(shape_of(build.op("Einsum", {x, x}, {{"equation", std::string("bci,bcj->jbi")}})), "[L,N,L]");
  EXPECT_EQ(shape_of(build.op("GRU", {x, weights({1, 6, 7}), weights({1, 6, 2})})), "[N,1,4,2]");
}

TEST_F(ShapeRules, FollowArithmeticOnSizes) {
  Edge* doubled = build.op("Div", {build.op("Mul", {build.op("Shape", {x}), index(4)}), index(2)});
  EXPECT_EQ(shape_of(build.op("ConstantOfShape", {doubled})), "[2N,8,2L]");
  EXPECT_EQ(shape_of(build.op("Range", {index(0), size(2), index(1)})), "[L]");
  Edge* narrowed = build.cast(build.cast(build.op("Shape", {x}), DataType::kInt32), DataType::kInt64);
  EXPECT_EQ(shape_of(build.op("Expand", {weights({}), narrowed})), "[?,4,?]");
  EXPECT_EQ(shape_of(build.op("Mul", {index(INT64_MAX), index(2)})), "[]");
}

TEST(ShapeErrors, AreFoundBeforeTheModelRuns) {
  struct Row {
    std::string_view op_type;
    std::vector<Shape> weights;
    Attributes attributes;
    std::string_view message;
  };
  const std::vector<Row> rows{
      {"Add", {{3, 1}}, {}, "cannot broadcast [?,4,?] with [3,1]"},
      {"Conv", {{6, 3, 1}}, {}, "the input has 4 channels, but weights of shape [6,3,1] with group=1 are for 3"},
      {"Conv", {{6, 4, 1}, {5}}, {}, "the bias must have shape [6], not [5]"},
      {"Conv", {{3, 2, 1}}, {{"group", 2}}, "the number of filters, 3, must be a multiple of 2"},
      {"Concat", {{1, 3, 1}}, {{"axis", 0}}, "cannot join [?,4,?] and [1,3,1] along axis 0"},
      {"Gather", {{1}}, {}, "input 1 must hold integers, but its type is float"},
      {"Gemm", {{4, 4, 1}}, {}, "B must have rank 2"},
      {"InstanceNormalization", {{4}, {3}}, {}, "the bias must have shape [4], not [3]"},
      {"LayerNormalization", {{3, 1}}, {}, "cannot broadcast the scale, of shape [3,1], to [?,4,?]"},
      {"LSTM", {{1, 8, 3}, {1, 6, 2}}, {}, "R must have shape [1,8,2], not [1,6,2]"},
      {"Softmax", {}, {{"axis", 3}}, "axis 3 is out of range for rank 3"},
      {"Transpose", {}, {{"perm", Shape{0, 1, 1}}}, "[0,1,1] is not a permutation of 3 axes"},
  };
  for (const Row& row : rows) {
    Graph graph;
    const GraphBuilder build(graph);
    std::vector<Edge*> inputs{graph.add_input("x", {.type = DataType::kFloat32, .shape = Dims{Dim(), 4, Dim()}})};
    for (const Shape& shape : row.weights) inputs.push_back(build.constant(Tensor::zeros(DataType::kFloat32, shape)));
    graph.add_output(build.op(row.op_type, inputs, row.attributes));
    EXPECT_TRUE(is_refused(row.message, [&] { infer_shapes(graph); })) << row.op_type;
  }
}

}  // namespace
}  // namespace ferrule
