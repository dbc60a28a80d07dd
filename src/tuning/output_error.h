#pragma once

#include <span>

#include "ferrule/value.h"

namespace ferrule::tuning {

struct Difference {
  double largest = 0;
  double relative = 0;  ///< The Euclidean length of the difference, over that of what was expected.
};

/// Of two tensors of numbers that have one shape. Equal infinities do not differ, and nor do two NaNs.
Difference difference_between(const Tensor& actual, const Tensor& expected);

/// The error of the output that is furthest off. For floats it is the relative difference, and for labels and other
/// elements the share of those that differ. It is infinite where shapes differ.
double output_error(std::span<const Value> actual, std::span<const Value> expected);

}  // namespace ferrule::tuning
