// NumPy's broadcasting, for shape rules and for kernels.
#pragma once

#include "core/strided.h"
#include "ops/kernel_context.h"
#include "ops/shape_context.h"

namespace ferrule {

/// The shape that two shapes broadcast to. Throws if they provably cannot.
Dims broadcast(const Dims& a, const Dims& b);

/// The shape rule of an operator whose output is like its first input.
void same_shape_rule(ShapeContext& context);
/// Sets the first output's shape to that which all inputs broadcast to.
void set_broadcast_shape(ShapeContext& context);
/// The same, for inputs that must all have one type.
void broadcast_rule(ShapeContext& context);

/// Visits `y` in row-major order, a row at a time. The row's operands are `a`, `b` and `y`, whose step is 1.
void for_each_broadcast_row(const Shape& a, const Shape& b, const Shape& y, FunctionRef<void(const StridedRow&)> visit);

/// Sets each element of `y` to `function(a, b)`. `y` may be `a` if they have one shape.
template <class A, class B, class Y, class Function>
void map_broadcast(const Tensor& a, const Tensor& b, Tensor& y, Function function) {
  const A* const a_data = a.values<A>().data();
  const B* const b_data = b.values<B>().data();
  Y* const y_data = y.mutable_values<Y>().data();
  for_each_broadcast_row(a.shape(), b.shape(), y.shape(), [&](const StridedRow& row) {
    const A* const first = a_data + row.offsets[0];
    const B* const second = b_data + row.offsets[1];
    Y* const result = y_data + row.offsets[2];
    const int64_t first_step = row.steps[0];
    const int64_t second_step = row.steps[1];
    const int64_t length = row.length;
    for (int64_t i = 0; i < length; ++i) result[i] = function(first[i * first_step], second[i * second_step]);
  });
}

}  // namespace ferrule
