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

/// Compilers make vectors of bytes, but not of bools.
template <class T>
using Vectorizable = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// Visits every position of `shape`, a piece of a row at a time. `operands` is used as working space.
void for_each_row(const Threads& threads, Shape shape, std::span<Strides> operands,
                  FunctionRef<void(const StridedRow&)> visit);

/// The same for the operands `a`, `b` and `y`. The steps of the first two are 0 or 1, and that of `y` is 1. Only in a
/// row of one element are both of the first two 0.
void for_each_broadcast_row(const Threads& threads, const Shape& a, const Shape& b, const Shape& y,
                            FunctionRef<void(const StridedRow&)> visit);

/// Sets each element of `y` to `function(a, b)`, in vectors if that is noexcept. `y` may be `a` if they have one shape.
template <class A, class B, class Y, class Function>
void map_broadcast(const Threads& threads, const Tensor& a, const Tensor& b, Tensor& y, Function function) {
  const auto* const a_data = reinterpret_cast<const Vectorizable<A>*>(a.values<A>().data());
  const auto* const b_data = reinterpret_cast<const Vectorizable<B>*>(b.values<B>().data());
  auto* const y_data = reinterpret_cast<Vectorizable<Y>*>(y.mutable_values<Y>().data());
  for_each_broadcast_row(threads, a.shape(), b.shape(), y.shape(), [&](const StridedRow& row) {
    const auto* const first = a_data + row.offsets[0];
    const auto* const second = b_data + row.offsets[1];
    auto* const result = y_data + row.offsets[2];
    const int64_t first_step = row.steps[0];
    const int64_t second_step = row.steps[1];
    const int64_t length = row.length;
    if constexpr (!std::is_nothrow_invocable_v<Function, A, B>) {
      for (int64_t i = 0; i < length; ++i) result[i] = function(first[i * first_step], second[i * second_step]);
    } else if (const auto first_alone = *first; first_step == 0) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) result[i] = function(first_alone, second[i]);
    } else if (const auto second_alone = *second; second_step == 0) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) result[i] = function(first[i], second_alone);
    } else {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) result[i] = function(first[i], second[i]);
    }
  });
}

}  // namespace ferrule
