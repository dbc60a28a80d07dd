#include "plan/growing_past.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "ops/fused/sdpa.h"
#include "ops/signature.h"
#include "ops/typed_attributes.h"

namespace ferrule {
namespace {

bool reaches_output(const Edge* edge) {
  return edge && (edge->is_graph_output() || std::ranges::any_of(edge->consumers(), [&](const Node* node) {
                    return node->input(0) == edge && (node->is("Cast") || node->is("TensorScatter")) &&
                           reaches_output(node->output());
                  }));
}

// Whether the input is lengthened along an axis of no fixed size, and given back.
bool is_growing_past(const Edge* input) {
  return input->info.rank() >= 3 && std::ranges::any_of(input->consumers(), [&](const Node* node) {
           if (node->input(0) != input) return false;
           if (node->is("Cast")) return is_growing_past(node->output());
           const bool joins =
               node->is("Concat") && !input->info.dim(node->attributes.as<ConcatAttributes>().axis).is_constant();
           const bool makes_room = node->is("Pad") && !node->input(1)->constant();
           return (joins || makes_room) && reaches_output(node->output());
         });
}

bool has_weights(const Instruction& instruction) {
  return std::ranges::any_of(std::views::iota(size_t{0}, instruction.inputs.size()),
                             [&](size_t input) { return instruction.has_packed(input); });
}

bool attends(const Instruction& instruction) {
  return is_sdpa(*instruction.node) || instruction.node->is("Softmax") ||
         std::ranges::any_of(instruction.parts, attends);
}

// A set of slots.
class Slots {
 public:
  explicit Slots(const Program& program) : has_(program.slots.size()) {}

  bool has(SlotId slot) const { return slot != kNoSlot && has_[slot]; }
  bool has_any(std::span<const SlotId> slots) const {
    return std::ranges::any_of(slots, [&](SlotId slot) { return has(slot); });
  }
  void add(std::span<const SlotId> slots) {
    for (const SlotId slot : slots) {
      if (slot != kNoSlot) has_[slot] = true;
    }
  }

 private:
  std::vector<bool> has_;
};

// The shapes after a layer with weights are taken to be those of the new tokens again.
void add_results(std::span<const Instruction*> instructions, Slots& growing) {
  for (const Instruction* instruction : instructions) {
    if (!has_weights(*instruction) && growing.has_any(instruction->inputs)) growing.add(instruction->outputs);
  }
}

// A mask grows too. It is an input that meets the past, and whose elements reach no weights but through attention.
void add_masks(const Program& program, std::span<const Instruction*> instructions, Slots& growing) {
  Slots meets_past = growing;
  Slots reaches_weights(program);
  for (const Instruction* instruction : std::views::reverse(instructions)) {
    const bool passes_elements = !attends(*instruction) && !instruction->node->def->has(kReadsOnlyShapes);
    if (has_weights(*instruction) || (passes_elements && reaches_weights.has_any(instruction->outputs))) {
      for (size_t i = 0; i < instruction->inputs.size(); ++i) {
        if (!instruction->node->def->shape_inputs.contains(i)) reaches_weights.add({&instruction->inputs[i], 1});
      }
    }
    if (!has_weights(*instruction) && meets_past.has_any(instruction->outputs)) meets_past.add(instruction->inputs);
  }
  for (const SlotId& input : program.inputs) {
    if (meets_past.has(input) && !reaches_weights.has(input)) growing.add({&input, 1});
  }
}

bool reads_parameters(const Program& program, const Instruction& instruction) {
  return has_weights(instruction) || std::ranges::any_of(instruction.inputs, [&](SlotId slot) {
           return slot != kNoSlot && program.slots[slot].constant.is_tensor() &&
                  !Signature().add_tensor(program.slots[slot].constant.tensor());
         });
}

class StageSignature {
 public:
  explicit StageSignature(const Program& program) : program_(program) {}

  std::optional<std::string> of(const Stage& stage) && {
    for (const Stage::Entry& entry : stage.entries) {
      if (!add(*entry.instruction)) return std::nullopt;
      signature_.add_number(entry.runs_when_bound);
    }
    for (const SlotId output : stage.outputs) add(output);
    return std::move(signature_).text();
  }

 private:
  bool add(const Instruction& instruction) {
    if (instruction.is_dynamic || has_weights(instruction)) return false;
    signature_.add_number(instruction.parts.size());
    signature_.add_number(instruction.node->needs_exact_sums);
    if (instruction.parts.empty() && !signature_.add_operation(*instruction.node)) return false;
    for (const SmallVector<SlotId>* slots : {&instruction.inputs, &instruction.outputs}) {
      signature_.add_number(slots->size());
      for (const SlotId slot : *slots) add(slot);
    }
    return std::ranges::all_of(instruction.parts, [&](const Instruction& part) { return add(part); });
  }

  // A kernel may rely on all that was known of a value when it was made.
  void add(SlotId id) {
    const Slot* const slot = id == kNoSlot ? nullptr : &program_.slots[id];
    const bool is_computed = slot && !slot->is_constant;
    signature_.add_number(is_computed ? numbers_.try_emplace(id, std::ssize(numbers_)).first->second : int64_t{-1});
    if (is_computed) {
      const ValueInfo& info = slot->edge->info;
      signature_.add_number(info.type);
      signature_.add_number(info.rank().value_or(-1));
      for (const Dim& size : info.shape.value_or(Dims())) signature_.add_number(size.is_constant() ? size.value() : -1);
    } else if (!slot || !slot->constant.is_tensor() || !signature_.add_tensor(slot->constant.tensor())) {
      signature_.add_number(DataType::kUndefined);
      signature_.add_number(id);
    }
  }

  const Program& program_;
  Signature signature_{1024};  // Enough for the indices that repeat KV heads.
  std::unordered_map<SlotId, int64_t> numbers_;
};

}  // namespace

std::vector<size_t> group_by_growing_past(const Program& program, std::span<const Instruction*> instructions) {
  Slots growing(program);
  for (const SlotId& input : program.inputs) {
    if (is_growing_past(program.slots[input].edge)) growing.add({&input, 1});
  }
  const auto is_on_cpu = [](const Instruction* instruction) { return instruction->node->device.is_cpu(); };
  if (!growing.has_any(program.inputs) || !std::ranges::all_of(instructions, is_on_cpu)) return {};
  add_results(instructions, growing);
  add_masks(program, instructions, growing);
  add_results(instructions, growing);

  // Runs are counted from the end, and the odd ones see the past. Each instruction goes into the last that it can. One
  // without parameters goes with its readers, which keeps views from being copied.
  std::vector<int> run_of_first_reader(program.slots.size());
  std::unordered_map<const Instruction*, int> runs;
  for (const Instruction* instruction : std::views::reverse(instructions)) {
    int run = 0;
    for (const SlotId slot : instruction->outputs) run = std::max(run, slot == kNoSlot ? 0 : run_of_first_reader[slot]);
    if (growing.has_any(instruction->outputs)) {
      run |= 1;
    } else if (reads_parameters(program, *instruction)) {
      run += run % 2;
    }
    runs[instruction] = run;
    for (const SlotId slot : instruction->inputs) {
      if (slot != kNoSlot) run_of_first_reader[slot] = std::max(run_of_first_reader[slot], run);
    }
  }
  std::ranges::stable_sort(instructions, std::greater(), [&](const Instruction* each) { return runs.at(each); });
  std::vector<size_t> starts;
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (i == 0 || runs.at(instructions[i]) != runs.at(instructions[i - 1])) starts.push_back(i);
  }
  return starts;
}

void find_twin_stages(const Program& program, std::span<Stage> stages) {
  std::unordered_map<std::string, size_t> first_with;
  for (size_t index = 0; index < stages.size() && program.lowers_nodes_alike; ++index) {
    std::optional<std::string> signature = StageSignature(program).of(stages[index]);
    if (!signature) continue;
    const auto [entry, is_first] = first_with.try_emplace(*std::move(signature), index);
    if (!is_first) stages[index].twin = entry->second;
  }
}

}  // namespace ferrule
