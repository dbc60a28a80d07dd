// What people hand over in the place of the file that they meant.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace ferrule {

/// As much of a file's start as the functions here look at.
inline constexpr size_t kTellingBytes = 1024;

/// Throws if the bytes are what Git leaves in the place of a large file that it has not fetched.
void refuse_lfs_pointer(std::string_view bytes);

/// What a file is and what to do about it. Ask only once it has failed as a model, since a model may look like these.
std::optional<std::string> explain_mistaken_model(std::string_view bytes);

/// What to give in the place of a folder.
std::string explain_mistaken_folder(const std::filesystem::path& folder);

}  // namespace ferrule
