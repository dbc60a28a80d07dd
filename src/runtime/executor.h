#pragma once

#include <list>
#include <map>
#include <vector>

#include "runtime/plan.h"
#include "runtime/trace.h"

namespace ferrule {

/// The state of one program in one context: its stages for some outputs, their plans, and the values between them.
class Activation {
 public:
  Activation(const Program& program, std::span<const SlotId> wanted);

  /// The tensors of `value` must be contiguous.
  void set_input(size_t index, Value value) { values_[program_.inputs[index]] = std::move(value); }
  /// Has the next run write a slot into `tensor`, if a plan computes it with that type and shape.
  void offer_memory(SlotId slot, const Tensor& tensor) { values_[slot] = tensor; }
  /// It may share memory with inputs, constants and other results.
  const Value& result(SlotId slot) const {
    return program_.slots[slot].is_constant ? program_.slots[slot].constant : values_[slot];
  }
  /// Lets go of every value.
  void clear();

 private:
  friend class Executor;

  const Program& program_;
  std::vector<Stage> stages_;
  std::vector<std::list<Plan>> plans_;  // For each stage, the one used last first.
  std::vector<Value> values_;
  std::vector<SlotId> passed_;  // The slots that may hold a value.
};

/// Runs the programs of a compiled graph, one at a time. It owns the arena, which every plan shares.
class Executor final : public Environment {
 public:
  Executor(const CompiledGraph& graph, Threads threads) : Environment(threads), graph_(graph) {}

  void run(Activation& activation);

  /// While it is set, each step is timed and added to it.
  Trace* trace = nullptr;

 private:
  std::vector<Value> run_subgraph(const Graph& graph, std::vector<Value> inputs) override;
  void run_eager(Activation& activation, const Stage& stage);
  Plan& plan_for(Activation& activation, size_t stage);
  void run_plan(Plan& plan, std::span<Value> values);

  const CompiledGraph& graph_;
  Buffer arena_;
  std::map<const Graph*, Activation> subgraphs_;
};

}  // namespace ferrule
