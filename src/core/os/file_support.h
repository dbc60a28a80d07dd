// What the systems' own parts of InputFile and OutputFile share.
#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

namespace ferrule::os {

/// Takes `errno`, or on Windows the last error.
[[noreturn]] void fail_to(std::string_view action, const std::filesystem::path& path, int system_error);
[[noreturn]] void fail_to(std::string_view action, const std::filesystem::path& path, std::error_condition error);

/// A hidden name that this process has not given before.
std::filesystem::path new_name_beside(const std::filesystem::path& target);

/// Where a chain of symbolic links ends, whether or not there is a file yet.
std::filesystem::path link_target(const std::filesystem::path& link);

}  // namespace ferrule::os
