#pragma once

#include <map>
#include <string>

#include "ferrule/engine.h"
#include "runtime/program.h"

namespace ferrule {

struct Engine::Impl {
  using Positions = std::map<std::string, size_t, std::less<>>;

  std::vector<ValueSpec> inputs;
  std::vector<ValueSpec> overridable_initializers;
  std::vector<ValueSpec> outputs;
  ModelMetadata metadata;
  Positions input_positions;  ///< Overridable initializers count on from the inputs.
  Positions output_positions;
  std::vector<Value> defaults;  ///< By input position.
  Threads threads;
  std::unique_ptr<const CompiledGraph> graph;

  const ValueSpec& input_spec(size_t position) const {
    return position < inputs.size() ? inputs[position] : overridable_initializers[position - inputs.size()];
  }
};

}  // namespace ferrule
