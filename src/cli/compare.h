#pragma once

#include "ferrule/value.h"

namespace ferrule::cli {

/// Floats match if they differ by at most `absolute + relative * |expected|`. The defaults are those of ONNX's tests.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-7;
};

/// Throws an Error that names the first difference in kind, type, shape or value.
void require_match(const Value& actual, const Value& expected, Tolerance tolerance);

}  // namespace ferrule::cli
