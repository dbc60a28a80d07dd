// Choosing an arithmetic for each layer, from what each costs in time and in accuracy. It knows nothing of models.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/function_ref.h"

namespace ferrule::tuning {

/// The first three are the levels of MatmulPrecision.
enum class Arithmetic : uint8_t { kHighest, kHigh, kMedium, kInt8 };

/// One for each layer.
using Assignment = std::vector<Arithmetic>;

/// What becomes of the whole model if one layer alone leaves kHighest.
struct Option {
  size_t layer;
  Arithmetic arithmetic;
  double seconds_saved;
  double squared_error;  ///< Those of several layers about add up.
};

/// Takes the options that save the most time for their error, as far as `is_accurate` allows. That has approved the
/// result, unless it is all kHighest.
Assignment fastest_assignment(size_t layers, std::span<const Option> options,
                              FunctionRef<bool(const Assignment&)> is_accurate);

}  // namespace ferrule::tuning
