#include "cli/compare.h"

#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "io/numbers.h"

namespace ferrule::cli {
namespace {

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (!std::isfinite(expected)) return actual == expected || (std::isnan(actual) && std::isnan(expected));
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

void require_same_elements(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  const DataType type = expected.type();
  // With 8 bits of precision, a bfloat16 that is off in its last place is off by more than the usual tolerance.
  if (type == DataType::kBFloat16) tolerance.relative = std::max(tolerance.relative, 0x1p-6);
  const Tensor got = is_float(type) ? converted(actual, DataType::kFloat64) : actual;
  const Tensor wanted = is_float(type) ? converted(expected, DataType::kFloat64) : expected;
  const auto matches = [&](int64_t i) {
    if (is_float(type)) return is_close(got.values<double>()[i], wanted.values<double>()[i], tolerance);
    return element_text(got, i) == element_text(wanted, i);
  };
  int64_t first = -1;
  int64_t count = 0;
  for (int64_t i = 0; i < wanted.size(); ++i) {
    if (!matches(i) && count++ == 0) first = i;
  }
  if (count == 0) return;
  fail(ErrorCode::kInvalidArgument, "{} of {} elements differ; element {} is {} instead of {}", count, wanted.size(),
       first, element_text(actual, first), element_text(expected, first));
}

void require_same_tensor(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  check(actual.type() == expected.type(), "the type is {} instead of {}", actual.type(), expected.type());
  check(actual.shape() == expected.shape(), "the shape is {} instead of {}", actual.shape(), expected.shape());
  require_same_elements(real_parts(actual), real_parts(expected), tolerance);
}

}  // namespace

void require_match(const Value& actual, const Value& expected, Tolerance tolerance) {
  if (expected.is_tensor()) {
    require_same_tensor(actual.tensor(), expected.tensor(), tolerance);
  } else if (expected.is_map()) {
    require_same_tensor(actual.map_keys(), expected.map_keys(), tolerance);
    require_same_tensor(actual.map_values(), expected.map_values(), tolerance);
  } else if (expected.is_sequence()) {
    const size_t length = expected.items().size();
    check(actual.items().size() == length, "the sequence has {} items instead of {}", actual.items().size(), length);
    for (size_t i = 0; i < length; ++i) require_match(actual.items()[i], expected.items()[i], tolerance);
  } else {
    check(actual.is_none(), "expected an empty optional");
  }
}

}  // namespace ferrule::cli
