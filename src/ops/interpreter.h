// Runs operators and graphs on the reference kernels alone. It folds constants, and is the oracle in tests.
#pragma once

#include "ops/kernel_context.h"

namespace ferrule {

/// Runs a resolved operation into newly allocated outputs. Omitted inputs are none, and tensors are contiguous.
std::vector<Value> evaluate(const Operation& operation, std::span<const Value> inputs, size_t num_outputs,
                            Environment& environment);

class Interpreter final : public Environment {
 public:
  explicit Interpreter(Threads threads = Threads()) : Environment(threads) {}

  /// Runs a graph that `infer_shapes` has been through.
  std::vector<Value> run(const Graph& graph, std::vector<Value> inputs);

 private:
  std::vector<Value> run_subgraph(const Graph& graph, std::vector<Value> inputs) override {
    return run(graph, std::move(inputs));
  }
};

}  // namespace ferrule
