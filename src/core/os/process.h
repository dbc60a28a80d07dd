#pragma once

#include <cstdint>
#include <optional>

namespace ferrule {

/// The most memory that this program has had resident at one time, if the system tells.
std::optional<int64_t> peak_resident_bytes();

/// It differs in the child of a `fork`.
int64_t process_id();
bool is_standard_error_a_terminal();

}  // namespace ferrule
