#pragma once

#include <optional>

#include "plan/plan.h"

namespace ferrule {

/// Runs work that is long enough to let other threads go on meanwhile. A binding may say how, as by leaving the GIL.
void run_long_work(FunctionRef<void()> work);
void set_long_work_runner(void (*runner)(FunctionRef<void()>));

/// A graph, compiled for tensors of given types, shapes, strides and devices. Eager operations run on these.
/// Nothing is packed in advance, and results stay in the layouts that their kernels leave. One thread may use it.
class EagerPlan {
 public:
  using Inputs = std::span<const Tensor* const>;

  struct Settings {
    int threads = 1;
    MatmulPrecision precision = MatmulPrecision::kHighest;
    bool is_optimized = false;  ///< Its nodes are fused, and in the order in which they must run.
  };

  /// The graph has an input for each tensor. It runs on the first device other than the CPU that they are on.
  EagerPlan(Graph graph, Inputs inputs, const Settings& settings);

  /// Null if the graph could not be planned, and is interpreted.
  const Plan* plan() const { return interpreted_ ? nullptr : &plan_; }

  /// The results have no history, and may share memory with the inputs.
  std::vector<Tensor> run(Inputs inputs);

 private:
  std::vector<Tensor> interpret(Inputs inputs) const;
  void compile(Graph graph, Inputs inputs, const Settings& settings);
  std::vector<Tensor> make_outputs(Inputs inputs);

  Threads threads_;
  Device device_;
  std::optional<Graph> interpreted_;  // For shapes that depend on data, and for strings.
  std::optional<cpu::WeightStore> weights_;
  std::optional<CompiledGraph> compiled_;
  Plan plan_;
  bool is_long_ = false;
  std::vector<std::byte*> buffers_;  // Their addresses in the present run.
  SmallVector<int> input_buffers_;
};

}  // namespace ferrule
