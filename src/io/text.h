// Small helpers for UTF-8 text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

inline constexpr std::string_view kByteOrderMark = "\uFEFF";

/// Appends the UTF-8 form of a Unicode code point.
void append_utf8(std::string& text, char32_t code_point);

/// Without the spaces, tabs and non-breaking spaces at either end.
std::string_view trimmed(std::string_view text);

/// With A to Z in lower case.
std::string lowercase(std::string_view text);

/// The trimmed lines that are not blank.
std::vector<std::string> nonblank_lines(std::string_view text);

}  // namespace ferrule
