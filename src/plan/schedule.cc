#include "plan/schedule.h"

#include <algorithm>
#include <ranges>

#include "ops/op_def.h"
#include "plan/growing_past.h"

namespace ferrule {
namespace {

constexpr int kBeforeAll = -1;

template <class Visit>
void for_each_slot(const SmallVector<SlotId>& slots, Visit visit) {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] != kNoSlot) visit(slots[i], i);
  }
}

bool any_slot(const SmallVector<SlotId>& slots, const std::vector<bool>& marked) {
  return std::ranges::any_of(slots, [&](SlotId slot) { return slot != kNoSlot && marked[slot]; });
}

std::vector<const Instruction*> needed_instructions(const Program& program, std::span<const SlotId> wanted) {
  std::vector<bool> needed(program.slots.size());
  for (const SlotId slot : wanted) needed[slot] = true;
  std::vector<const Instruction*> instructions;
  for (const Instruction& instruction : std::views::reverse(program.instructions)) {
    if (!any_slot(instruction.outputs, needed)) continue;
    for_each_slot(instruction.inputs, [&](SlotId slot, size_t) { needed[slot] = true; });
    instructions.push_back(&instruction);
  }
  std::ranges::reverse(instructions);
  return instructions;
}

// A segment ends where a shape depends on data that the segment itself computes, and before each of `starts`.
std::vector<Stage> cut_into_stages(const Program& program, std::span<const Instruction* const> instructions,
                                   std::span<const size_t> starts, std::vector<int>& made_in) {
  std::vector<bool> is_data(program.slots.size());  // As opposed to following from shapes and constants alone.
  for (const SlotId slot : program.inputs) is_data[slot] = true;
  std::vector<Stage> stages;
  for (size_t index = 0; const Instruction* instruction : instructions) {
    const OpDef& def = *instruction->node->def;
    bool starts_stage = std::ranges::binary_search(starts, index++) || stages.empty() || instruction->is_dynamic ||
                        stages.back().is_dynamic();
    bool makes_data = instruction->is_dynamic || def.has(kRandom);
    for_each_slot(instruction->inputs, [&](SlotId slot, size_t position) {
      starts_stage |= def.shape_inputs.contains(position) && is_data[slot] && made_in[slot] + 1 == std::ssize(stages);
      makes_data |= (is_data[slot] && !def.has(kReadsOnlyShapes)) || instruction->has_packed(position);
    });
    if (starts_stage) stages.emplace_back();
    stages.back().entries.push_back({instruction});
    for_each_slot(instruction->outputs, [&](SlotId slot, size_t) {
      is_data[slot] = makes_data;
      made_in[slot] = static_cast<int>(stages.size()) - 1;
    });
  }
  return stages;
}

// Marks the entries whose results decide shapes. `decides_shape` ends with the slots that those are computed from.
void find_shape_arithmetic(Stage& stage, std::vector<bool>& decides_shape) {
  for (Stage::Entry& entry : std::views::reverse(stage.entries)) {
    const OpDef& def = *entry.instruction->node->def;
    entry.runs_when_bound = any_slot(entry.instruction->outputs, decides_shape);
    for_each_slot(entry.instruction->inputs, [&](SlotId slot, size_t position) {
      if (def.shape_inputs.contains(position) || (entry.runs_when_bound && !def.has(kReadsOnlyShapes))) {
        decides_shape[slot] = true;
      }
    });
  }
}

}  // namespace

std::vector<Stage> make_schedule(const Program& program, std::span<const SlotId> wanted,
                                 std::span<const SlotId> on_host) {
  const size_t slot_count = program.slots.size();
  std::vector<int> made_in(slot_count, kBeforeAll);
  std::vector<const Instruction*> instructions = needed_instructions(program, wanted);
  const std::vector<size_t> starts = group_by_growing_past(program, instructions);
  std::vector<Stage> stages = cut_into_stages(program, instructions, starts, made_in);

  const int after_all = static_cast<int>(stages.size());
  std::vector<int> last_read_in = made_in;
  std::vector<bool> decides_shape(slot_count);
  for (int index = 0; index < after_all; ++index) {
    Stage& stage = stages[index];
    find_shape_arithmetic(stage, decides_shape);
    for (const Stage::Entry& entry : stage.entries) {
      for_each_slot(entry.instruction->inputs, [&](SlotId slot, size_t) {
        if (program.slots[slot].is_constant || last_read_in[slot] == index) return;
        last_read_in[slot] = index;
        stage.inputs.push_back({slot, decides_shape[slot]});
      });
    }
    for (const Stage::Entry& entry : stage.entries)
      for_each_slot(entry.instruction->inputs, [&](SlotId slot, size_t) { decides_shape[slot] = false; });
  }
  for (const SlotId slot : wanted) last_read_in[slot] = after_all;
  for (SlotId slot = 0; slot < std::ssize(made_in); ++slot) {
    const int first = made_in[slot];
    const int last = last_read_in[slot];
    if (first != kBeforeAll && last > first) stages[first].outputs.push_back(slot);
    if (last > first && last < after_all) stages[last].released.push_back(slot);
  }
  for (const SlotId slot : on_host) {
    if (made_in[slot] != kBeforeAll) stages[made_in[slot]].outputs_on_host.push_back(slot);
  }
  if (!starts.empty()) find_twin_stages(program, stages);
  return stages;
}

}  // namespace ferrule
