#pragma once

#include <map>
#include <string>

#include "ferrule/engine.h"
#include "plan/memory_pool.h"
#include "plan/plan_cache.h"
#include "plan/profiler.h"
#include "plan/program.h"

namespace ferrule {

/// What the copies of an Engine, and its contexts, share. Only the pool, the plans and the profiler ever change.
struct CompiledModel {
  using Positions = std::map<std::string, size_t, std::less<>>;

  std::vector<ValueSpec> inputs;
  std::vector<ValueSpec> overridable_initializers;
  std::vector<ValueSpec> outputs;
  std::vector<IoTensor> io_tensors;
  ModelMetadata metadata;
  Positions input_positions;  ///< Overridable initializers count on from the inputs.
  Positions output_positions;
  std::vector<Value> defaults;  ///< By input position.

  Threads threads;
  Threads inter_threads;  ///< Of width 1, unless independent steps run in parallel.
  bool denormal_as_zero = false;
  std::optional<Stream> compute_stream;
  /// It is the caller's only if there is a device other than the CPU, since nothing else logs in a run.
  Logger logger;
  bool runs_call_back = false;  ///< Into that logger, or into a custom operator.
  std::string cache_tag;        ///< Equal for two engines only if each can use what the other has packed.
  std::unique_ptr<cpu::WeightStore> weights;
  std::unique_ptr<const CompiledGraph> graph;
  std::unique_ptr<MemoryPool> pool;
  std::unique_ptr<PlanCache> plans;
  std::unique_ptr<Profiler> profiler;  ///< Null unless profiling.

  const ValueSpec& input_spec(size_t position) const {
    return position < inputs.size() ? inputs[position] : overridable_initializers[position - inputs.size()];
  }
  /// Both throw, with a list of the right names, if there is none.
  size_t input_position(std::string_view name) const;
  size_t output_position(std::string_view name) const;
};

/// As in "'a', 'b'".
std::string names_of(const std::vector<ValueSpec>& specs);

}  // namespace ferrule
