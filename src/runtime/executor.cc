#include "runtime/executor.h"

#include <algorithm>

#include "core/scope_exit.h"
#include "ops/interpreter.h"

namespace ferrule {
namespace {

// Binding again is cheap, so this need only cover the shapes that come back often.
constexpr size_t kPlansPerStage = 32;

using Clock = std::chrono::steady_clock;

}  // namespace

Activation::Activation(const Program& program, std::span<const SlotId> wanted)
    : program_(program),
      stages_(make_schedule(program, wanted)),
      plans_(stages_.size()),
      values_(program.slots.size()),
      passed_(program.inputs) {
  passed_.insert(passed_.end(), wanted.begin(), wanted.end());
  for (const Stage& stage : stages_) passed_.insert(passed_.end(), stage.outputs.begin(), stage.outputs.end());
}

void Activation::clear() {
  for (const SlotId slot : passed_) {
    if (!values_[slot].is_none()) values_[slot] = {};
  }
}

void Executor::run(Activation& activation) {
  for (size_t index = 0; index < activation.stages_.size(); ++index) {
    const Stage& stage = activation.stages_[index];
    stage.is_eager() ? run_eager(activation, stage) : run_plan(plan_for(activation, index), activation.values_);
    for (const SlotId slot : stage.released) activation.values_[slot] = {};
  }
}

std::vector<Value> Executor::run_subgraph(const Graph& graph, std::vector<Value> inputs) {
  const Program& program = graph_.program_of(graph);
  Activation& activation = subgraphs_.try_emplace(&graph, program, program.outputs).first->second;
  const ScopeExit clear([&] { activation.clear(); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Kernels were chosen for the types that were inferred, and a loop could carry in another.
    const ValueInfo& expected = graph.inputs()[i]->info;
    if (expected.is_plain_tensor() && expected.type != DataType::kUndefined && graph.inputs()[i]->is_used()) {
      check(inputs[i].tensor().type() == expected.type, "input {} of its subgraph must be {}, but is {}", i,
            expected.type, inputs[i].tensor().type());
    }
    activation.set_input(i, inputs[i].is_tensor() ? inputs[i].tensor().contiguous() : std::move(inputs[i]));
  }
  run(activation);
  std::vector<Value> outputs;
  outputs.reserve(program.outputs.size());
  for (const SlotId slot : program.outputs) outputs.push_back(activation.result(slot));
  return outputs;
}

void Executor::run_eager(Activation& activation, const Stage& stage) {
  const Instruction& instruction = *stage.entries.front().instruction;
  const Node& node = *instruction.node;
  const Clock::time_point start = trace ? Clock::now() : Clock::time_point();
  std::vector<Value> inputs;
  inputs.reserve(instruction.inputs.size());
  for (const SlotId slot : instruction.inputs) inputs.push_back(slot == kNoSlot ? Value() : activation.result(slot));
  try {
    std::vector<Value> outputs = evaluate(node, inputs, instruction.outputs.size(), *this);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const SlotId slot = instruction.outputs[i];
      if (std::ranges::find(stage.outputs, slot) != stage.outputs.end())
        activation.values_[slot] = std::move(outputs[i]);
    }
  } catch (...) {
    rethrow_with_context(describe(node));
  }
  // The steps of a subgraph have reported for themselves.
  if (trace && node.subgraphs().empty()) trace->push_back({"reference", &node, start, Clock::now()});
}

Plan& Executor::plan_for(Activation& activation, size_t stage) {
  std::list<Plan>& plans = activation.plans_[stage];
  const auto found = std::ranges::find_if(plans, [&](const Plan& plan) { return plan.fits(activation.values_); });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    plans.push_front(
        bind_segment(activation.program_, activation.stages_[stage], graph_.backend(), activation.values_, *this));
    if (plans.size() > kPlansPerStage) plans.pop_back();
  }
  return plans.front();
}

void Executor::run_plan(Plan& plan, std::span<Value> values) {
  const size_t needed =
      static_cast<size_t>(plan.arena.bytes) + plan.scratch_stride * static_cast<size_t>(threads.width());
  if (arena_.size() < needed || arena_.data() == nullptr) {
    // Shapes that grow once tend to grow again, and pages that are never touched cost nothing.
    const size_t headroom = arena_.size() / 2;
    arena_ = {};
    arena_ = Buffer::long_lived(needed + headroom);
  }
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    if (plan.arena.offsets[id] != ArenaLayout::kNotInArena) plan.buffers[id] = arena_.data() + plan.arena.offsets[id];
  }
  for (const Plan::Port& port : plan.inputs) {
    // Steps never write to their inputs.
    plan.buffers[port.buffer] = static_cast<std::byte*>(const_cast<void*>(values[port.slot].tensor().data()));
  }
  for (const Plan::Port& port : plan.outputs) {
    Value& value = values[port.slot];
    if (!value.is_tensor() || value.tensor().type() != port.type || value.tensor().shape() != port.shape) {
      value = Tensor::empty(port.type, port.shape);
    }
    plan.buffers[port.buffer] = static_cast<std::byte*>(value.tensor().mutable_data());
  }

  const Frame frame{plan.buffers.data(), *this, arena_.data() + plan.arena.bytes, plan.scratch_stride};
  for (const Step& step : plan.steps) {
    const Clock::time_point start = trace ? Clock::now() : Clock::time_point();
    try {
      step.run(frame);
    } catch (...) {
      rethrow_with_context(describe(*step.origin));
    }
    if (trace) trace->push_back({step.kernel, step.origin, start, Clock::now(), step.flops, step.bytes});
  }
}

}  // namespace ferrule
