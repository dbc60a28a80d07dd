#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>

namespace ferrule {

/// The most memory that this program has had resident at one time, if the system tells.
std::optional<int64_t> peak_resident_bytes();

/// It differs in the child of a `fork`.
int64_t process_id();
bool is_standard_error_a_terminal();
/// Has a terminal take what is written to it for UTF-8.
void use_utf8_in_terminal();
std::tm local_time();

/// The path in an environment variable. It is empty if the program has more rights than the user who set that.
std::filesystem::path trusted_path_in(const char* variable);

}  // namespace ferrule
