// Our texts are UTF-8. On Windows, a path's own conversions may use the user's code page instead.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ferrule {

inline std::string path_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

inline std::filesystem::path path_named(std::string_view text) { return std::u8string(text.begin(), text.end()); }

}  // namespace ferrule
