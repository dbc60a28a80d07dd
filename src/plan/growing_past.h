// A decoder whose past is fed back to it has new shapes for each token. What sees them is kept in stages of its own, so
// that the others keep their plans. The layers repeat such a stage, and one plan serves them all.
#pragma once

#include "plan/schedule.h"

namespace ferrule {

/// Reorders instructions into runs that see the length of the past, and runs that do not. Returns the position of each
/// run's first. It returns none, and changes nothing, unless the program has a growing past and runs on the CPU.
std::vector<size_t> group_by_growing_past(const Program& program, std::span<const Instruction*> instructions);

/// Gives each segment that computes the same as an earlier one that `twin`.
void find_twin_stages(const Program& program, std::span<Stage> stages);

}  // namespace ferrule
