#include "tuning/output_error.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "io/numbers.h"

namespace ferrule::tuning {
namespace {

double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  if (is_float(expected.type())) return difference_between(actual, expected).relative;
  int64_t differing = 0;
  for (int64_t i = 0; i < expected.size(); ++i)
    differing += element_text(actual, i) == element_text(expected, i) ? 0 : 1;
  return differing == 0 ? 0 : static_cast<double>(differing) / static_cast<double>(expected.size());
}

double error_of(const Value& actual, const Value& expected) {
  if (actual.is_none() || expected.is_none()) return actual.is_none() == expected.is_none() ? 0 : INFINITY;
  if (expected.is_sequence()) return output_error(actual.items(), expected.items());
  if (expected.is_tensor()) return error_of(real_parts(actual.tensor()), real_parts(expected.tensor()));
  return std::max(error_of(actual.map_keys(), expected.map_keys()),
                  error_of(actual.map_values(), expected.map_values()));
}

}  // namespace

Difference difference_between(const Tensor& actual, const Tensor& expected) {
  const Tensor actual_doubles = converted(actual, DataType::kFloat64);
  const Tensor expected_doubles = converted(expected, DataType::kFloat64);
  const std::span<const double> got = actual_doubles.values<double>();
  const std::span<const double> wanted = expected_doubles.values<double>();
  double largest = 0;
  double squares = 0;
  double squared_differences = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    squares += std::isfinite(wanted[i]) ? wanted[i] * wanted[i] : 0;
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double difference = std::isunordered(got[i], wanted[i]) ? INFINITY : std::abs(got[i] - wanted[i]);
    largest = std::max(largest, difference);
    squared_differences += difference * difference;
  }
  return {largest, squared_differences == 0 ? 0 : std::sqrt(squared_differences / squares)};
}

double output_error(std::span<const Value> actual, std::span<const Value> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) worst = std::max(worst, error_of(actual[i], expected[i]));
  return worst;
}

}  // namespace ferrule::tuning
