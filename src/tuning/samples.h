#pragma once

#include <span>
#include <vector>

#include "ferrule/session.h"

namespace ferrule::tuning {

/// The user's samples, in two sets.
struct Samples {
  /// Cuts up any sample that stacks more items than the model takes, and a lone one that is a batch. Throws if there
  /// are not two in the end.
  Samples(std::span<const NamedValues> given, std::span<const ValueSpec> inputs);

  /// The first `calibration_count` give ranges and sensitivities. The others are held back, and only check the result.
  std::vector<NamedValues> all;
  size_t calibration_count = 0;
};

}  // namespace ferrule::tuning
