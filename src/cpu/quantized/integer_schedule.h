// The order in which to take the depth of a panel of bytes, on processors whose quickest multiplication saturates.
#pragma once

#include <cstdint>

namespace ferrule::cpu {

/// The depth of a panel of bytes is padded to a multiple of this.
inline constexpr int64_t kIntegerDepthUnit = 4;
inline constexpr int64_t kScheduleHead = 2;

/// Writes the numbers of a panel's coupled and of its small groups, and then where in the depth the coupled, the small
/// and the other groups start. In a small group no two neighbouring weights, times any bytes, leave 16 bits. Two
/// coupled groups do not even together.
void write_schedule(const int8_t* panel, int64_t depth, int64_t cols, int32_t* schedule);

}  // namespace ferrule::cpu
