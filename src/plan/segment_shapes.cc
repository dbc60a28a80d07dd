#include "plan/segment_shapes.h"

#include <algorithm>

#include "core/data_type.h"
#include "core/limits.h"
#include "core/tensor_internals.h"
#include "ops/interpreter.h"
#include "ops/op_def.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

// Integers that follow from shapes alone are worked out once, up to this many, even if no shape depends on them.
constexpr int64_t kMostBoundElements = 1024;

}  // namespace

SegmentShapes::SegmentShapes(const Program& program, const Stage& segment, std::span<const Value> values,
                             Environment& environment)
    : program_(program), environment_(environment) {
  states_.reserve(segment.inputs.size() + 3 * segment.entries.size());
  for (const Stage::Input& input : segment.inputs) {
    const Tensor& tensor = values[input.slot].tensor();
    define(input.slot, tensor.type(), tensor.shape()).value = input.is_shape_tensor ? &tensor : nullptr;
  }
  for (const Stage::Entry& entry : segment.entries) {
    const Instruction& instruction = *entry.instruction;
    infer(instruction);
    entry.runs_when_bound || is_small_and_known(instruction) ? evaluate(instruction) : to_run_.push_back(&instruction);
  }
}

SegmentShapes::State& SegmentShapes::define(SlotId slot, DataType type, const Shape& shape) {
  require_within(environment_.limits, type, shape);
  return states_.try_emplace(slot, type, shape).first->second;
}

SegmentShapes::State& SegmentShapes::state(SlotId slot) {
  if (const auto found = states_.find(slot); found != states_.end()) return found->second;
  const Slot& constant = program_.slots[slot];
  State& added = define(slot, constant.edge->info.type, exact_shape(constant.edge->info));
  if (constant.constant.is_tensor()) added.value = &constant.constant.tensor();
  return added;
}

void SegmentShapes::infer(const Instruction& instruction) {
  for (const Instruction& part : instruction.parts) infer(part);
  if (!instruction.parts.empty()) return;
  SmallVector<KnownInput> inputs(instruction.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (instruction.inputs[i] == kNoSlot) continue;
    const State& input = state(instruction.inputs[i]);
    inputs[i] = {&input.info, instruction.node->def->shape_inputs.contains(i) ? input.value : nullptr};
  }
  infos_.resize(instruction.outputs.size());
  try {
    ShapeContext::run_rule(*instruction.node, inputs, infos_);
    for (size_t i = 0; i < infos_.size(); ++i) {
      if (instruction.outputs[i] != kNoSlot) define(instruction.outputs[i], infos_[i].type, exact_shape(infos_[i]));
    }
  } catch (const Error& error) {
    fail(error.code(), "{}: {}{}", describe(*instruction.node), error.what(), origins_of_sizes(instruction));
  }
}

// Says which inputs of the graph the sizes that are not common to all of an instruction's inputs come from.
std::string SegmentShapes::origins_of_sizes(const Instruction& instruction) {
  SmallVector<SlotId> slots;
  std::ranges::remove_copy(instruction.inputs, std::back_inserter(slots), kNoSlot);
  const auto is_common = [&](int64_t size) {
    return slots.size() > 1 && std::ranges::all_of(slots, [&](SlotId slot) {
             return std::ranges::count(state(slot).view.shape, size) > 0;
           });
  };
  std::string notes;
  for (const SlotId slot : slots) {
    const Shape& shape = state(slot).view.shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const Dim size = program_.slots[slot].edge->info.dim(axis);
      if (!size.symbol() || is_common(shape[axis])) continue;
      for (const SlotId input : program_.inputs) {
        const Edge& edge = *program_.slots[input].edge;
        for (int origin = 0; origin < edge.info.rank().value_or(0); ++origin) {
          const std::string note =
              format_text("; the {} comes from input '{}', axis {}", shape[axis], edge.name, origin);
          if (edge.info.dim(origin) == size && notes.find(note) == std::string::npos) notes += note;
        }
      }
    }
  }
  return notes;
}

bool SegmentShapes::is_small_and_known(const Instruction& instruction) {
  const OpDef& def = *instruction.node->def;
  if (def.has(kReadsOnlyShapes) && !def.has(kRandom)) return true;
  const auto is_known = [&](SlotId slot) { return slot == kNoSlot || state(slot).value != nullptr; };
  const auto is_small = [&](SlotId slot) {
    return slot == kNoSlot || (!is_float(state(slot).view.type) && state(slot).view.size() <= kMostBoundElements);
  };
  return !def.has(kRandom) && std::ranges::all_of(instruction.outputs, is_small) &&
         std::ranges::all_of(instruction.inputs, is_known);
}

void SegmentShapes::evaluate(const Instruction& instruction) {
  for (const Instruction& part : instruction.parts) evaluate(part);
  if (!instruction.parts.empty()) return;
  std::vector<Value> inputs(instruction.inputs.size());
  std::vector<Value> outputs(instruction.outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (instruction.inputs[i] == kNoSlot) continue;
    const State& input = state(instruction.inputs[i]);
    inputs[i] = input.value ? *input.value : TensorInternals::without_elements(input.view.type, input.view.shape);
  }
  try {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (instruction.outputs[i] == kNoSlot) continue;
      State& output = state(instruction.outputs[i]);
      output.value = &results_.emplace_back(Tensor::empty(output.view.type, output.view.shape));
      outputs[i] = *output.value;
    }
    KernelContext::run_kernel(*instruction.node, inputs, outputs, environment_);
  } catch (...) {
    rethrow_with_context(describe(*instruction.node));
  }
}

std::vector<std::optional<Shape>> predict_shapes(const CompiledGraph& graph, std::span<const Value> inputs) {
  const Program& program = graph.main();
  std::vector<Value> values(program.slots.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[program.inputs[i]] = inputs[i];
  Interpreter environment;
  environment.limits = graph.graph().limits;
  for (const Stage& stage : make_schedule(program, program.outputs)) {
    const auto is_shape_enough = [&](const Stage::Input& input) {
      return !input.is_shape_tensor && values[input.slot].is_tensor();
    };
    if (stage.is_dynamic() || !std::ranges::all_of(stage.inputs, is_shape_enough)) continue;
    SegmentShapes shapes(program, stage, values, environment);
    for (const SlotId slot : stage.outputs) {
      values[slot] = TensorInternals::without_elements(shapes.state(slot).view.type, shapes.state(slot).view.shape);
    }
  }
  std::vector<std::optional<Shape>> shapes;
  shapes.reserve(program.outputs.size());
  for (const SlotId slot : program.outputs) {
    shapes.push_back(values[slot].is_tensor() ? values[slot].tensor().shape()
                                              : program.slots[slot].edge->info.static_shape());
  }
  return shapes;
}

}  // namespace ferrule
