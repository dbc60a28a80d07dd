#pragma once

#include <optional>

#include "plan/plan.h"

namespace ferrule {

/// A small graph, compiled for tensors of given types, shapes, strides and devices. Eager operations run on these.
/// Nothing is packed in advance, and results stay in the layouts that their kernels leave. One thread may use it.
class EagerPlan {
 public:
  using Inputs = std::span<const Tensor* const>;

  /// The graph has an input for each tensor. It runs on the first device other than the CPU that they are on.
  EagerPlan(Graph graph, Inputs inputs, int threads);

  /// The results have no history, and may share memory with the inputs.
  std::vector<Tensor> run(Inputs inputs);

 private:
  std::vector<Tensor> interpret(Inputs inputs) const;
  void compile(Graph graph, Inputs inputs);
  std::vector<Tensor> make_outputs(Inputs inputs);

  Threads threads_;
  Device device_;
  std::optional<Graph> interpreted_;  // For shapes that depend on data, and for strings.
  std::optional<cpu::WeightStore> weights_;
  std::optional<CompiledGraph> compiled_;
  Plan plan_;
  std::vector<std::byte*> buffers_;  // Their addresses in the present run.
  SmallVector<int> input_buffers_;
};

}  // namespace ferrule
