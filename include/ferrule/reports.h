// What an engine can tell of itself.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "ferrule/device.h"

namespace ferrule {

/// One call of a kernel. A node makes any number of them: one that only changes a view makes none.
struct ProfileEvent {
  std::string node;
  /// Nodes that were fused have the name of the first, and all their types, as in "Conv+Relu".
  std::string op_type;
  std::string kernel;
  Device device;
  int64_t run = 0;                   ///< Counted from the engine's first.
  int thread = 0;                    ///< Numbers the threads that have started steps.
  std::chrono::nanoseconds start{};  ///< Since the engine was made.
  std::chrono::nanoseconds duration{};
  double flops = 0;
  double bytes = 0;   ///< Read and written.
  int64_t tasks = 1;  ///< The pieces into which it was cut for the threads.
};

struct NodeTime {
  std::string node;
  std::string op_type;
  int64_t calls = 0;
  std::chrono::nanoseconds duration{};
};

struct FERRULE_API Profile {
  std::vector<ProfileEvent> events;
  int64_t dropped_events = 0;  ///< The oldest are dropped once there are about half a million.

  /// The events of each node added up, the slowest node first.
  std::vector<NodeTime> by_node() const;
  /// JSON for chrome://tracing and Perfetto.
  std::string chrome_trace() const;
};

/// The memory of activations, in bytes, over all devices and contexts. Weights, inputs and outputs are not counted.
struct MemoryUsage {
  size_t in_use = 0;    ///< By runs in progress.
  size_t reserved = 0;  ///< That, and what the pool keeps for later runs.
  size_t peak = 0;      ///< The most that was ever reserved.
  int64_t allocations = 0;
  /// About what the contexts' plans take. It is no part of the figures above, nor of the memory limit.
  size_t plans = 0;
};

/// Where a node of the optimized graph runs.
struct NodePlacement {
  std::string node;
  std::string op_type;
  Device device;
};

}  // namespace ferrule
