#pragma once

#include "support/test_model.h"

namespace ferrule {

/// Builds a model for each of `seeds` seeds, and expects each to agree with the reference. Unless `kernel` is empty, it
/// must be one of those that ran, in at least one model in `rarity`.
inline void expect_agreement(int seeds, const std::string& kernel, const std::function<void(TestModel&)>& build,
                             int rarity = 1) {
  int uses = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    TestModel model(seed);
    build(model);
    ASSERT_TRUE(model.agrees_with_reference()) << "with seed " << seed;
    uses += kernel.empty() || model.kernels().contains(kernel) ? 1 : 0;
  }
  EXPECT_GE(uses * rarity, seeds) << "too few models ran the kernel '" << kernel << "'";
}

/// An input of this shape whose axes lie in memory in a random order.
inline Edge* scrambled_input(TestModel& model, const Shape& shape) {
  Shape order;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    order.insert(order.begin() + model.between(0, std::ssize(order)), axis);
  Shape stored(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) stored[order[axis]] = shape[axis];
  Edge* const x = model.input(stored);
  return shape.size() < 2 ? x : model.op("Transpose", {x}, {{"perm", order}});
}

inline Shape random_shape(TestModel& model, int64_t rank, int64_t largest) {
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(model.one_in(5) ? 1 : model.between(2, largest));
  return shape;
}

/// A shape that broadcasts to `shape`.
inline Shape narrowed(TestModel& model, const Shape& shape) {
  Shape result(shape.begin() + (model.one_in(2) ? model.between(0, std::ssize(shape)) : 0), shape.end());
  for (int64_t& size : result) size = model.one_in(3) ? 1 : size;
  return result;
}

/// Elementwise steps of the kinds that follow a GEMM of this shape.
inline Edge* with_random_epilogue(TestModel& model, Edge* y, const Shape& shape) {
  if (model.one_in(4)) y = model.op("Mul", {y, model.number(0.37)});
  if (model.one_in(2)) y = model.op("Add", {model.weights(narrowed(model, shape)), y});
  if (model.one_in(3)) y = model.op("Add", {y, model.op("Softmax", {scrambled_input(model, shape)})});
  if (model.one_in(3)) y = model.op("Clip", {y, model.number(-0.5), model.number(1.5)});
  if (model.one_in(3)) y = model.op(model.pick({"Relu", "Gelu", "Tanh", "HardSwish"}), {y});
  if (model.one_in(5)) y = model.op("Mul", {y, model.input(narrowed(model, shape))});
  return y;
}

}  // namespace ferrule
