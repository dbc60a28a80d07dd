#pragma once

#include <cstdint>
#include <optional>

namespace ferrule {

/// The most memory that this program has had resident at one time, if the system tells.
std::optional<int64_t> peak_resident_bytes();

}  // namespace ferrule
