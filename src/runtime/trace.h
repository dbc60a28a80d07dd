#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace ferrule {

/// One step of a run, as it was timed. It points into the engine.
struct TraceEvent {
  std::string_view kernel;
  const Operation* operation = nullptr;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
  double flops = 0;
  double bytes = 0;
};

using Trace = std::vector<TraceEvent>;

}  // namespace ferrule
