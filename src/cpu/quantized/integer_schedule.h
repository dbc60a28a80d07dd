#pragma once

#include <cstdint>
#include <span>

namespace ferrule::cpu {

/// Sorts the groups of a packed panel by how their sums can be kept exact most quickly: see `IntegerBlock::schedule`.
void write_schedule(const int8_t* panel, int64_t panel_width, std::span<int32_t> schedule);

}  // namespace ferrule::cpu
