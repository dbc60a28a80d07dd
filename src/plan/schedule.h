#pragma once

#include <span>
#include <vector>

#include "plan/program.h"

namespace ferrule {

/// One dynamic instruction, or a segment: a run of instructions whose shapes all follow from what is known at its
/// start. Values pass between stages as tensors of their own. Within a segment they live in the arena.
struct Stage {
  struct Entry {
    const Instruction* instruction;
    /// Its results decide shapes, so it runs when the segment is bound.
    bool runs_when_bound = false;
  };
  struct Input {
    SlotId slot;
    /// Its elements, and not only its shape, decide the plan.
    bool is_shape_tensor = false;
  };

  std::vector<Entry> entries;
  std::vector<Input> inputs;            ///< What it reads from earlier stages and from the caller.
  std::vector<SlotId> outputs;          ///< What later stages and the caller read.
  std::vector<SlotId> outputs_on_host;  ///< Those of them that its plans download.
  std::vector<SlotId> released;         ///< What nothing reads after it.

  /// An earlier stage whose plans serve this one too. Their inputs and outputs correspond, in order.
  std::optional<size_t> twin;

  bool is_dynamic() const { return entries.front().instruction->is_dynamic; }
};

/// The stages that compute some values of a program, and nothing else. Some of those may be wanted `on_host`.
std::vector<Stage> make_schedule(const Program& program, std::span<const SlotId> wanted,
                                 std::span<const SlotId> on_host = {});

}  // namespace ferrule
