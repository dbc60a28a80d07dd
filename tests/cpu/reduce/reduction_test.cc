// Reductions, and the softmax and normalizations that are built on them.
#include <limits>

#include "support/seeded_test.h"

namespace ferrule {
namespace {

Shape with_one_long_axis(TestModel& model) {
  Shape shape = random_shape(model, model.between(1, 4), 7);
  shape[model.between(0, std::ssize(shape) - 1)] = model.one_in(3) ? model.between(250, 700) : model.between(1, 70);
  return shape;
}

TEST(CpuReduction, AnyAxesOfAnyLayout) {
  expect_agreement(150, "reduce", [](TestModel& model) {
    const Shape shape = with_one_long_axis(model);
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (model.one_in(2)) axes.push_back(model.one_in(2) ? axis : axis - std::ssize(shape));
    }
    const char* const name =
        model.pick({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"});
    model.output(model.op(name, {scrambled_input(model, shape), model.ints(axes)},
                          {{"keepdims", model.one_in(2)}, {"noop_with_empty_axes", model.one_in(2)}}));
  });
}

TEST(CpuReduction, GlobalPoolsAndInstanceNormalization) {
  expect_agreement(30, "reduce", [](TestModel& model) {
    const Shape shape{model.between(1, 2), model.between(1, 40), model.between(2, 25), model.between(2, 25)};
    Edge* const x = scrambled_input(model, shape);
    model.output(model.op("GlobalAveragePool", {x}));
    model.output(model.op("GlobalMaxPool", {x}));
    model.output(model.op("InstanceNormalization", {x, model.weights({shape[1]}), model.weights({shape[1]})}));
  });
}

TEST(CpuReduction, LongSumsKeepTheirPrecision) {
  TestModel model;
  model.output(model.op("ReduceMean", {model.input(model.random({3'000'000}, 1, 1.01F))}));
  model.output(model.op("ReduceMean", {model.input(model.random({500'000, 3}, 1, 1.01F)), model.ints({0})}));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuReduction, NanAndInfinityComeThrough) {
  TestModel model;
  Tensor values = model.random({5, 37});
  const std::span<float> elements = values.mutable_values<float>();
  elements[3] = elements[36 + 37] = std::numeric_limits<float>::quiet_NaN();
  elements[5 + 2 * 37] = -std::numeric_limits<float>::infinity();
  elements[9 + 3 * 37] = std::numeric_limits<float>::infinity();
  Edge* const x = model.input(values);
  for (const int64_t axis : {0, 1}) {
    for (const char* name : {"ReduceMax", "ReduceMin", "ReduceSum"})
      model.output(model.op(name, {x, model.ints({axis})}));
    for (const char* name : {"Softmax", "LogSoftmax"}) model.output(model.op(name, {x}, {{"axis", axis}}));
  }
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuArgExtreme, TiesAndNaNOnAnyAxisOfAnyLayout) {
  expect_agreement(80, "arg extreme", [](TestModel& model) {
    const Shape shape = with_one_long_axis(model);
    Edge* x = model.op("Round", {model.op("Mul", {scrambled_input(model, shape), model.number(3)})});
    if (model.one_in(3)) x = model.op("Sqrt", {model.op("Add", {x, model.number(2)})});
    model.output(model.op(model.pick({"ArgMax", "ArgMin"}), {x},
                          {{"axis", model.between(-std::ssize(shape), std::ssize(shape) - 1)},
                           {"keepdims", model.one_in(2)},
                           {"select_last_index", model.one_in(2)}}));
  });
}

TEST(CpuArgExtreme, RowsOfManyBlocks) {
  expect_agreement(40, "", [](TestModel& model) {
    Tensor x = model.random({3, model.between(513, 1500)}, 0, 200);
    for (float& value : x.mutable_values<float>()) value = model.one_in(2000) ? NAN : std::floor(value);
    model.output(model.op(model.pick({"ArgMax", "ArgMin"}), {model.input(x)},
                          {{"axis", 1}, {"select_last_index", model.between(0, 1)}}));
    model.output(model.op("Hardmax", {model.input(x)}, {{"axis", model.between(0, 1)}}));
  });
}

TEST(CpuReduction, LogSumExpOfAnyRange) {
  expect_agreement(40, "reduce", [](TestModel& model) {
    Tensor x = model.random(random_shape(model, 3, 9), -300, 300);
    for (float& value : x.mutable_values<float>())
      value = model.one_in(8) ? model.pick({-INFINITY, -INFINITY, INFINITY}) : value;
    model.output(model.op("ReduceLogSumExp", {model.input(x), model.ints({model.between(0, 2)})},
                          {{"keepdims", model.between(0, 1)}}));
  });
}

TEST(CpuReduction, InstanceNormalizationOfPlanes) {
  expect_agreement(10, "instance norm", [](TestModel& model) {
    const Shape shape{2, model.between(4, 9), model.between(8, 20), model.between(8, 20)};
    model.output(model.op("InstanceNormalization", {model.input(model.random(shape, 3, 5)), model.weights({shape[1]}),
                                                    model.weights({shape[1]})}));
  });
}

TEST(CpuSoftmax, AnyAxisOfAnyLayout) {
  expect_agreement(
      60, "softmax",
      [](TestModel& model) {
        const Shape shape = with_one_long_axis(model);
        Edge* const x = model.op("Mul", {scrambled_input(model, shape), model.number(model.pick({1, 100}))});
        model.output(
            model.op(model.pick({"Softmax", "LogSoftmax"}), {x}, {{"axis", model.between(0, std::ssize(shape) - 1)}}));
      },
      /*rarity=*/2);  // Many short rows are taken as columns, by other kernels.
}

TEST(CpuLayerNormalization, AnyAxisOfAnyLayout) {
  expect_agreement(60, "layer norm", [](TestModel& model) {
    const Shape shape = with_one_long_axis(model);
    const int64_t axis = model.between(0, std::ssize(shape) - 1);
    const Shape row(shape.begin() + axis, shape.end());
    const bool is_rms = model.one_in(3);
    std::vector<Edge*> inputs{scrambled_input(model, shape), model.weights(narrowed(model, row))};
    if (!is_rms && model.one_in(2)) inputs.push_back(model.weights(narrowed(model, row)));
    model.output(
        model.op(is_rms ? "RMSNormalization" : "LayerNormalization", inputs, {{"axis", axis}, {"epsilon", 0.01F}}));
  });
}

}  // namespace
}  // namespace ferrule
