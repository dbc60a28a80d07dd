#pragma once

#include <vector>

#include "backend/step.h"

namespace ferrule {

/// Neighbouring steps of one device other than the CPU, which it may record and repeat as a whole.
struct Stretch {
  /// A buffer that is the host's or the caller's. Its address is filled in for each run.
  struct Exchange : Repetition::Exchange {
    int buffer;
  };

  size_t first = 0;
  size_t count = 0;
  std::vector<Exchange> exchanges{};
};

/// The steps must be in their final order.
std::vector<Stretch> find_stretches(const StepList& list);

}  // namespace ferrule
