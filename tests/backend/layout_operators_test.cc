#include "support/seeded_test.h"

namespace ferrule {
namespace {

struct Shaped {
  Edge* edge;
  Shape shape;
};

Shaped random_step(TestModel& model, Shaped x) {
  const auto rank = std::ssize(x.shape);
  const int64_t axis = model.between(0, rank - 1);
  const int64_t size = x.shape[axis];
  Shape shape = x.shape;
  switch (model.between(0, 8)) {
    case 0: {
      const int64_t start = model.between(0, size - 1);
      const auto step = model.pick<int64_t>({1, 2, -1, -3});
      shape[axis] = (step > 0 ? size - 1 - start : start) / std::abs(step) + 1;
      return {model.op("Slice", {x.edge, model.ints({start}), model.ints({step > 0 ? INT64_MAX : INT64_MIN}),
                                 model.ints({axis}), model.ints({step})}),
              shape};
    }
    case 1: std::ranges::reverse(shape); return {model.op("Transpose", {x.edge}), shape};
    case 2:
      if (axis == 0) return x;
      shape[axis - 1] *= size;
      shape.erase(shape.begin() + axis);
      return {model.op("Reshape", {x.edge, model.ints(shape)}), shape};
    case 3:
      shape[axis] = size % 2 == 0 ? 2 : 1;
      shape.insert(shape.begin() + axis, size / shape[axis]);
      return {model.op("Reshape", {x.edge, model.ints(shape)}), shape};
    case 4:
      for (int64_t& each : shape) each = each == 1 ? 3 : each;
      return {model.op("Expand", {x.edge, model.ints(shape)}), shape};
    case 5: shape[axis] *= 2; return {model.op("Concat", {x.edge, x.edge}, {{"axis", axis}}), shape};
    case 6: {
      Shape repeats(rank, 1);
      shape[axis] *= repeats[axis] = 2;
      return {model.op("Tile", {x.edge, model.ints(repeats)}), shape};
    }
    case 7: {
      Shape pads(2 * rank);
      for (int64_t i = 0; i < 2 * rank; ++i) shape[i % rank] += pads[i] = model.one_in(3) ? model.between(1, 2) : 0;
      const std::string mode = model.pick({"constant", "edge", "reflect", "wrap"});
      return {model.op("Pad", {x.edge, model.ints(pads)}, {{"mode", mode}}), shape};
    }
    default: {
      const int64_t first = model.between(0, size - 1);
      shape[axis] = size - first;
      return {model.node({.op_type = "Split", .attributes = {{"axis", axis}}},
                         {x.edge, model.ints({first, size - first})}, 2)[1],
              shape};
    }
  }
}

TEST(LayoutOperators, ChainsOfViewsAndCopiesOfAnyType) {
  expect_agreement(300, "", [](TestModel& model) {
    const Shape shape = random_shape(model, model.between(1, 4), model.one_in(10) ? 18 : 6);
    const DataType type = model.pick({DataType::kFloat32, DataType::kInt8, DataType::kInt16, DataType::kFloat64});
    Shaped x{model.cast(model.op("Mul", {scrambled_input(model, shape), model.number(100)}), type), shape};
    for (int64_t steps = model.between(1, 5); steps > 0; --steps) {
      x = random_step(model, x);
      if (model.one_in(6)) model.output(x.edge);
    }
    model.output(x.edge);
  });
}

TEST(LayoutOperators, DepthToSpaceAndASingleIndex) {
  expect_agreement(20, "copy", [](TestModel& model) {
    Edge* const x = scrambled_input(model, {2, 4 * model.between(1, 3), model.between(1, 4), 3});
    model.output(model.op("DepthToSpace", {x}, {{"blocksize", 2}, {"mode", std::string(model.pick({"DCR", "CRD"}))}}));
    model.output(model.op("Gather", {x, model.scalar(DataType::kInt64, -1)}, {{"axis", model.between(0, 3)}}));
  });
}

TEST(LayoutOperators, SpaceToDepthOfAnyLayout) {
  expect_agreement(20, "copy", [](TestModel& model) {
    const int64_t block = model.between(2, 3);
    const Shape shape{model.between(1, 2), model.between(1, 5), block * model.between(1, 9),
                      block * model.between(1, 9)};
    model.output(model.op("SpaceToDepth", {scrambled_input(model, shape)},
                          {{"blocksize", block}, {"mode", std::string(model.pick({"DCR", "CRD"}))}}));
  });
}

TEST(LayoutOperators, GatherElementsWithBroadcastIndices) {
  expect_agreement(40, "gather elements", [](TestModel& model) {
    Shape shape = random_shape(model, model.between(1, 4), 7);
    Edge* const data = scrambled_input(model, shape);
    const int64_t axis = model.between(0, std::ssize(shape) - 1);
    const auto size = static_cast<float>(std::exchange(shape[axis], model.between(1, 9)));
    Edge* const indices = model.cast(model.input(model.random(narrowed(model, shape), -size, size)), DataType::kInt64);
    model.output(
        model.op("GatherElements", {data, model.op("Expand", {indices, model.ints(shape)})}, {{"axis", axis}}));
  });
}

TEST(LayoutOperators, ViewsBetweenKernelsCostNothing) {
  TestModel model;
  Edge* const heads = model.op("Reshape", {model.op("Relu", {model.input({6, 32})}), model.ints({6, 4, 8})});
  model.output(model.op("ReduceSum", {model.op("Transpose", {heads}, {{"perm", Shape{1, 0, 2}}})}));
  EXPECT_EQ(model.kernels(), (std::map<std::string, int>{{"pointwise", 1}, {"reduce", 1}}));
}

}  // namespace
}  // namespace ferrule
